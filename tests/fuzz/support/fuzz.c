#include "support/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/strings.h"
#include "support/files.h"
#include "support/input.h"
#include "support/libfuzzer.h"

static mu_path folder, seeds, working;
static mu_strings arguments;
static bool replaying; /* saved inputs, which needs no seeds */

void report_fault(const char *what, const char *file, int line) {
    dprintf(STDERR_FILENO, "%s:%d: failed: %s\n", file, line, what);
    abort();
}

void check_outcome(mu_status status) {
    if (status.code == MU_INTERNAL)
        MUST(status);
    if (mu_failed(status))
        CHECK(*status.message && mu_text_is_printable(status.message));
}

void sow_unchecked(mu_buffer *seed) {
    static unsigned sown;
    mu_path path;
    MUST(mu_path_format(&path, "%s/%u", seeds.text, sown++));
    write_file(path.text, contents_of(seed));
    mu_buffer_clear(seed);
}

void sow(mu_buffer *seed) {
    if (!replaying)
        MUST(mu_within(fuzz_one(contents_of(seed)), "a seed was refused"));
    sow_unchecked(seed);
}

void sow_text(const char *text) {
    mu_buffer seed = {0};
    add_text(&seed, text);
    sow(&seed);
}

/* With absolute paths, as the working folder is about to change. */
static void copy_arguments(char **given) {
    mu_path path;
    MUST(mu_path_resolve(".", &path));
    MUST(mu_strings_add(&arguments, given[0]));
    MUST(mu_strings_format(&arguments, "-artifact_prefix=%s/", path.text));
    for (char **word = given + 1; *word; word++) {
        bool flag = **word == '-';
        if (!flag)
            MUST(mu_path_resolve(*word, &path));
        MUST(mu_strings_add(&arguments, flag ? *word : path.text));
        replaying |= !flag && !mu_path_is_folder(path.text);
    }
}

static void remove_folder(void) {
    MUST(mu_folder_remove(folder.text));
}

void empty_working_folder(void) {
    renew_folder(working.text);
    CHECK(chdir(working.text) == 0);
}

static void make_folder(void) {
    const char *temporary = getenv("TMPDIR");
    MUST(mu_path_resolve(temporary ? temporary : "/tmp", &folder));
    MUST(mu_path_format(&folder, "%s/muster-fuzz-XXXXXX", folder.text));
    CHECK(mkdtemp(folder.text) && atexit(remove_folder) == 0);
    MUST(mu_path_format(&seeds, "%s/seeds", folder.text));
    MUST(mu_path_format(&working, "%s/working", folder.text));
    MUST(mu_folder_create(seeds.text));
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    mu_process_prepare();
    copy_arguments(*argv);
    make_folder();
    empty_working_folder();
    fuzz_begin();
    if (!replaying)
        MUST(mu_strings_add(&arguments, seeds.text));
    MUST(mu_strings_terminate(&arguments));
    *argc = (int)arguments.count;
    *argv = arguments.items;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_outcome(fuzz_one(mu_reader_of(data, size)));
    return 0;
}
