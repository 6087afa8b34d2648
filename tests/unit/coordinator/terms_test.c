#include "coordinator/collectives/terms.h"

#include "support/testing.h"
#include "tensor/piece.h"

TEST(a_sessions_window_fits_its_share_for_any_world) {
    static const size_t budgets[] = {32 * MU_MIB, 100 * MU_MIB, 64 * MU_GIB};
    for (size_t i = 0; i < MU_COUNT(budgets); i++) {
        for (uint32_t ranks = 1; ranks <= MU_MAX_WORLD_SIZE; ranks++) {
            mu_pb_job_settings settings = MU_PB(job_settings, .world_size = ranks);
            mu_pb_job_terms terms = mu_job_terms(&settings, budgets[i]);
            size_t in_flight = (size_t)terms.window * terms.part_bytes * ranks;
            assert_true(in_flight <= 64 * MU_MIB && in_flight <= budgets[i] / 8);
            assert_true((size_t)terms.gather_part_bytes * ranks <= MU_MAX_PART_BYTES);
            assert_true(terms.window >= 2 && terms.part_bytes <= MU_MAX_PART_BYTES);
            assert_int_equal((terms.head_bytes | terms.part_bytes | terms.gather_part_bytes) % 16,
                             0);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sessions_window_fits_its_share_for_any_world),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
