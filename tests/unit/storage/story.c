#include "storage/story.h"

#include "base/file.h"
#include "base/text.h"

/* What a crash left. */
typedef struct remains {
    mu_checksum digest;
    size_t operation;
    disk_loss loss;
    unsigned acknowledged, begun;
} remains;

typedef struct telling {
    void **state;
    const story *tale;
    mu_path root;
    size_t operation;
    unsigned acknowledged, begun;
    remains *crashes;
    size_t count, capacity;
} telling;

static mu_path folder_of(const telling *self, size_t crash) {
    mu_path path;
    assert_ok(mu_path_format(&path, "%s/crash %zu", test_folder(self->state), crash));
    return path;
}

static bool is_known(const telling *self, const remains *left) {
    for (size_t i = 0; i < self->count; i++)
        if (mu_text_equal(self->crashes[i].digest.text, left->digest.text) &&
            self->crashes[i].acknowledged == left->acknowledged)
            return true;
    return false;
}

static void crash(telling *self, disk_loss loss) {
    mu_path folder = folder_of(self, self->count);
    remains left = {disk_copy(loss, folder.text), self->operation, loss, self->acknowledged,
                    self->begun};
    assert_ok(MU_RESERVE(self->crashes, self->capacity, self->count + 1));
    if (is_known(self, &left))
        assert_ok(mu_folder_remove(folder.text));
    else
        self->crashes[self->count++] = left;
}

static void crash_in_every_way(void *context) {
    telling *self = context;
    for (disk_loss loss = 0; loss < DISK_LOSSES; loss++)
        crash(self, loss);
    self->operation++;
}

static void begin(telling *self, disk_plan plan) {
    self->root = test_path(self->state, "disk");
    assert_ok(mu_folder_create(self->root.text));
    plan.cannot_exchange = self->tale->cannot_exchange;
    disk_mount(self->root.text, plan);
}

static mu_status write_next(telling *self) {
    self->begun = self->acknowledged + 1;
    MU_TRY(self->tale->write(self->root.text, self->begun));
    self->acknowledged++;
    return MU_OK;
}

static void check_remains(const telling *self, size_t index) {
    const remains *left = &self->crashes[index];
    unsigned version = 0;
    mu_status status = self->tale->read(folder_of(self, index).text, &version);
    bool forgiven = self->tale->forgetful && left->loss != DISK_LOSES_NOTHING;
    if (!mu_failed(status) &&
        (version > left->begun || (version < left->acknowledged && !forgiven)))
        status = MU_ERROR(MU_DATA_LOSS, "version %u has come back", version);
    assert_ok(mu_within(status, "at operation %zu, with loss %d, after version %u", left->operation,
                        left->loss, left->acknowledged));
    assert_ok(mu_folder_remove(folder_of(self, index).text));
}

static void conclude(telling *self) {
    if (self->tale->close)
        self->tale->close();
    disk_unmount();
    for (size_t i = 0; i < self->count; i++)
        check_remains(self, i);
    assert_ok(mu_folder_remove(self->root.text));
    free(self->crashes);
}

void assert_outlasts_crashes(void **state, const story *tale) {
    telling self = {state, .tale = tale};
    begin(&self, (disk_plan){.before = crash_in_every_way, .context = &self});
    while (self.acknowledged < tale->versions)
        assert_ok(write_next(&self));
    crash_in_every_way(&self);
    conclude(&self);
    assert_true(self.count > tale->versions);
    print_message("%zu operations, %zu distinct remains\n", self.operation, self.count);
}

/* Returns whether the fault struck. Some are passed over, as in clearing up. */
static bool write_through_fault(telling *self) {
    while (self->acknowledged < self->tale->versions) {
        mu_status status = write_next(self);
        if (!disk_mend()) {
            assert_ok(status);
            continue;
        }
        if (mu_failed(status)) {
            assert_true(*status.message);
            crash(self, DISK_LOSES_NOTHING);
            assert_ok(mu_within(write_next(self), "after operation %zu failed", self->operation));
        }
        crash(self, DISK_LOSES_ALL);
        return true;
    }
    return false;
}

static void count_operation(void *count) {
    ++*(size_t *)count;
}

void assert_outlasts(void **state, const story *tale, disk_fault fault) {
    size_t faults = 0;
    for (size_t at = 0, operations = 0; at <= operations; at++) {
        telling self = {state, tale, .operation = at};
        operations = 0;
        begin(&self, (disk_plan){fault, at, .before = count_operation, .context = &operations});
        faults += write_through_fault(&self);
        conclude(&self);
    }
    assert_true(faults >= tale->versions);
    print_message("%zu faults\n", faults);
}
