#include "kernels/dispatch.h"

#include "base/text.h"
#include "kernels/compute.h"
#include "kernels/reference/reference.h"

#ifdef __x86_64__
#include <cpuid.h>

#include "kernels/avx2/avx2.h"
#include "kernels/avx512/avx512.h"

/* Not every compiler's __builtin_cpu_supports knows F16C. */
static bool has_f16c(void) {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
}

#ifdef MU_AVX512_EMULATED
#define HAS_AVX512(extension) true
#else
#define HAS_AVX512(extension) __builtin_cpu_supports("avx512" extension)
#endif

static bool has_avx512_vnni(void) {
    return HAS_AVX512("f") && HAS_AVX512("bw") && HAS_AVX512("vnni");
}

static bool has_avx512_bf16(void) {
    return HAS_AVX512("bf16");
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

#include "kernels/neon/neon.h"

static bool has_neon(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMD;
}

static bool has_dotprod(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

/* Lowest first. Each set needs those before it, and replaces some of their kernels. */
static const struct {
    const char *name;
    bool (*supported)(void);
    void (*install)(mu_kernels *kernels);
} sets[] = {
    {"reference", NULL, mu_reference_install},
#ifdef __x86_64__
    {"avx2", has_avx2, mu_avx2_install},
    {"avx512-vnni", has_avx512_vnni, mu_avx512_install_vnni},
    {"avx512", has_avx512_bf16, mu_avx512_install_bf16},
#elif defined(__aarch64__)
    {"neon", has_neon, mu_neon_install},
    {"neon-dotprod", has_dotprod, mu_neon_install_dotprod},
#endif
};

static size_t count_supported(void) {
    size_t count = 1;
    while (count < MU_COUNT(sets) && sets[count].supported())
        count++;
    return count;
}

mu_status mu_compute_list_isas(mu_strings *out) {
    for (size_t i = 0, count = count_supported(); i < count; i++)
        MU_TRY(mu_strings_add(out, sets[i].name));
    return MU_OK;
}

static mu_status refuse(const char *isa) {
    MU_SCOPED(mu_strings_clear) mu_strings names = {0};
    MU_TRY(mu_compute_list_isas(&names));
    return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not a set of kernels for this CPU, which has: %s",
                    isa, mu_format_list(names.items, names.count).text);
}

mu_status mu_kernels_choose(const char *isa, mu_kernels *out) {
    char name[64];
    MU_SET_TEXT(name, isa ? isa : "");
    mu_text_trim(name);
    *out = (mu_kernels){0};
    for (size_t i = 0, count = count_supported(); i < count; i++) {
        sets[i].install(out);
        out->isa = sets[i].name;
        if (mu_text_equal(name, out->isa))
            return MU_OK;
    }
    return mu_text_is_set(name) ? refuse(name) : MU_OK;
}

mu_status mu_kernels_choose_default(mu_kernels *out) {
    return mu_within(mu_kernels_choose(getenv("MUSTER_ISA"), out), "MUSTER_ISA");
}
