/* A shipped folder, as its member unpacks it. Each piece of an input is a frame: a choice of kind,
 * one of padding, and a body. The first byte says how the last frame lies about its size.
 *
 * A frame may try to lead out, but only so far. The folder lies DEPTH below the working one, an
 * absolute name starts from its parent, and an input may say ".." too seldom to climb any higher.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "client/groups/frame.h"
#include "support/files.h"
#include "support/input.h"
#include "worker/tasks/member/unpack.h"

#define LEVEL "in"
#define PARENT LEVEL "/" LEVEL "/" LEVEL
#define FOLDER PARENT "/" LEVEL

enum {
    DEPTH = 4,
    MODE_BYTES = sizeof(uint32_t),
    MOST_BYTES = 150000 /* a socket holds them all */
};

static mu_path parent;
static int working = -1;

static void add_confined(mu_buffer *out, mu_reader body, size_t *climbs) {
    for (size_t i = 0; i < body.left; i++) {
        uint8_t byte = body.at[i];
        if (byte == '/' && (i == MODE_BYTES || (i > MODE_BYTES && body.at[i - 1] == '\0')))
            add_text(out, parent.text);
        if (byte == '.' && i > 0 && body.at[i - 1] == '.' && ++*climbs >= DEPTH)
            byte = '_';
        add_bytes(out, &byte, 1);
    }
}

static void take_frames(mu_reader input, mu_buffer *out) {
    /* A size that fell short would let contents be read as frames, which nothing has confined. */
    static const uint64_t excesses[] = {0, 1, MU_GIB, INT64_MAX};
    static const size_t paddings[] = {0, 1, NAME_MAX, PATH_MAX, 70000};
    uint64_t excess = excesses[take_choice(&input, MU_COUNT(excesses))];
    for (size_t climbs = 0; input.left > 0 && out->size < MOST_BYTES;) {
        mu_reader piece = take_piece(&input);
        uint32_t kind = (uint32_t)take_choice(&piece, MU_PB_FRAME_KIND_CALL + 1);
        size_t padding = paddings[take_choice(&piece, MU_COUNT(paddings))];
        MU_SCOPED(mu_buffer_clear) mu_buffer body = {0};
        add_confined(&body, piece, &climbs);
        add_repeated(&body, mu_reader_of("padding", strlen("padding")), padding);
        uint8_t header[MU_FRAME_HEADER_BYTES];
        mu_frame_header_write((mu_frame_header){kind, body.size + (input.left ? 0 : excess)},
                              header);
        add_bytes(out, header, sizeof header);
        add_bytes(out, mu_buffer_data(&body), body.size);
    }
}

static void check_nothing_is_outside(void) {
    static char *const expected[] = {".", "..", LEVEL};
    mu_path level = {"."};
    for (int i = 0; i < DEPTH; i++) {
        MU_SCOPED(DIR_drop) DIR *listing = opendir(level.text);
        CHECK(listing);
        for (const struct dirent *entry; (entry = readdir(listing));)
            CHECK(mu_strings_contain(expected, MU_COUNT(expected), entry->d_name));
        MUST(mu_path_format(&level, "%s/" LEVEL, level.text));
    }
}

static void check_entry(mu_reader body) {
    uint32_t mode = 0;
    const void *path = NULL;
    struct stat made;
    MUST(mu_reader_u32(&body, &mode));
    MUST(mu_reader_array(&body, strnlen((const char *)body.at, body.left) + 1, 1, &path));
    CHECK(lstat(path, &made) == 0 && (made.st_mode & S_IFMT) == (mode & S_IFMT));
    if (S_ISDIR(mode))
        return;
    CHECK((size_t)made.st_size == body.left && !(made.st_mode & (S_ISUID | S_ISGID)));
    if (S_ISREG(mode) && made.st_mode & S_IRUSR) {
        MU_SCOPED(mu_buffer_clear) mu_buffer contents = {0};
        add_file(&contents, path);
        CHECK(are_same(contents_of(&contents), body));
    }
}

/* Of frames that were accepted: each has become what it says, and the rest are still to be read. */
static void check_unpacked(mu_reader frames, int channel) {
    mu_frame_header header;
    do {
        const void *bytes = NULL;
        MUST(mu_reader_array(&frames, MU_FRAME_HEADER_BYTES, 1, &bytes));
        header = mu_frame_header_read(bytes);
        MUST(mu_reader_array(&frames, header.size, 1, &bytes));
        if (header.kind == MU_PB_FRAME_KIND_FILE)
            check_entry(mu_reader_of(bytes, header.size));
    } while (header.kind == MU_PB_FRAME_KIND_FILE);
    CHECK(header.kind == MU_PB_FRAME_KIND_SHIPPED);
    static uint8_t rest[MOST_BYTES];
    CHECK(recv(channel, rest, sizeof rest, MSG_WAITALL) == (ssize_t)frames.left);
}

/* Returns a channel that has `*frames`, cut to what it holds, and then ends. */
static int open_channel(mu_reader *frames) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    ssize_t sent = send(ends[0], frames->at, MU_MIN(frames->left, MOST_BYTES), MSG_DONTWAIT);
    CHECK(sent >= 0 && close(ends[0]) == 0);
    frames->left = (size_t)sent;
    return ends[1];
}

mu_status fuzz_one(mu_reader input) {
    MU_SCOPED(mu_buffer_clear) mu_buffer stream = {0};
    take_frames(input, &stream);
    mu_reader frames = contents_of(&stream);
    MU_SCOPED(mu_fd_drop) int channel = open_channel(&frames);
    CHECK(mkdir(FOLDER, S_IRWXU) == 0 && chdir(FOLDER) == 0);
    mu_status status = mu_unpack_folder(channel);
    if (!mu_failed(status))
        check_unpacked(frames, channel);
    CHECK(fchdir(working) == 0);
    check_nothing_is_outside();
    MUST(mu_folder_remove(FOLDER));
    return status;
}

static void add_entry(mu_buffer *seed, char padding, uint32_t mode, const char *path,
                      const char *contents) {
    add_format(seed, "%s%d%c", seed->size ? "" : "0", MU_PB_FRAME_KIND_FILE, padding);
    add_bytes(seed, &mode, sizeof mode);
    add_bytes(seed, path, strlen(path) + 1);
    add_piece(seed, contents, strlen(contents));
}

static mu_buffer *add_end(mu_buffer *seed) {
    add_format(seed, "%d0" CUT "%d0a call", MU_PB_FRAME_KIND_SHIPPED, MU_PB_FRAME_KIND_CALL);
    return seed;
}

void fuzz_begin(void) {
    MUST(mu_folder_create(PARENT));
    MUST(mu_path_resolve(PARENT, &parent));
    CHECK((working = open(".", O_PATH | O_CLOEXEC)) >= 0);

    mu_buffer seed = {0};
    add_entry(&seed, '0', S_IFDIR | 0555, "sub", "");
    add_entry(&seed, '0', S_IFDIR | 0755, "sub/deep", "");
    add_entry(&seed, '0', S_IFREG | 04755, "sub/deep/run.sh", "exit");
    add_entry(&seed, '0', S_IFREG | 0644, "..empty", "");
    add_entry(&seed, '0', S_IFLNK | 0777, "sub/link", "../..empty");
    add_entry(&seed, '0', S_IFLNK | 0777, "data", "/data");
    sow(add_end(&seed));
    add_entry(&seed, '4', S_IFREG | 0600, "large", "");
    sow(add_end(&seed));

    /* Ways out: by the name itself, through a link, and onto one. */
    static const char *const ways[][2] = {{".", "../x"},   {".", "/x"},    {"..", "link/x"},
                                          {"/", "link/x"}, {"/x", "link"}, {".", "link/../x"}};
    for (size_t i = 0; i < MU_COUNT(ways); i++) {
        add_entry(&seed, '0', S_IFLNK | 0777, "link", ways[i][0]);
        add_entry(&seed, '0', S_IFREG | 0644, ways[i][1], "astray");
        sow_unchecked(add_end(&seed));
    }
}
