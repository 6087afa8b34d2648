#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/machine.h"
#include "base/memory.h"
#include "support/testing.h"

TEST(cores_follow_the_affinity) {
    cpu_set_t usual;
    assert_int_equal(sched_getaffinity(0, sizeof usual, &usual), 0);
    assert_in_range(mu_machine_cores(), 1, (unsigned)CPU_COUNT(&usual));
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(mu_machine_cores(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof usual, &usual), 0);
}

TEST(memory_lies_between_what_is_in_use_and_what_is_installed) {
    struct sysinfo info;
    assert_int_equal(sysinfo(&info), 0);
    assert_in_range(mu_machine_memory(), mu_machine_resident_bytes(),
                    (uint64_t)info.totalram * info.mem_unit);
}

TEST(resident_memory_counts_pages_once_they_are_touched) {
    const size_t size = 64 * MU_MIB;
    uint64_t before = mu_machine_resident_bytes();
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(pages, MAP_FAILED);
    assert_true(mu_machine_resident_bytes() < before + size / 2);
    memset(pages, 1, size);
    assert_true(mu_machine_resident_bytes() > before + size / 2);
    assert_int_equal(munmap(pages, size), 0);
}

TEST(the_name_is_the_kernels) {
    struct utsname system;
    assert_int_equal(uname(&system), 0);
    assert_string_equal(mu_machine_name().text, system.nodename);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cores_follow_the_affinity),
        cmocka_unit_test(memory_lies_between_what_is_in_use_and_what_is_installed),
        cmocka_unit_test(resident_memory_counts_pages_once_they_are_touched),
        cmocka_unit_test(the_name_is_the_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
