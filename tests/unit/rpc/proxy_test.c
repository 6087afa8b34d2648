/* tests/python/test_proxy_rules.py runs the same cases. */
#include <jansson.h>

#include "base/memory.h"
#include "base/text.h"
#include "rpc/proxy.h"
#include "support/testing.h"

MU_DEFINE_DROP(json_t, json_decref);

/* The list `name` of the cases' file. */
static json_t *load_cases(const char *name) {
    MU_SCOPED(json_t_drop) json_t *all = json_load_file(PROXY_CASES, 0, NULL);
    json_t *cases = json_incref(json_object_get(all, name));
    assert_true(json_array_size(cases) > 0);
    return cases;
}

/* Empty if it is missing. */
static const char *text_of(const json_t *row, const char *key) {
    const char *text = json_string_value(json_object_get(row, key));
    return text ? text : "";
}

static void enter_environment(const json_t *row) {
    const char *name = NULL;
    json_t *value = NULL;
    assert_int_equal(clearenv(), 0);
    json_object_foreach(json_object_get(row, "env"), name, value)
        assert_int_equal(setenv(name, json_string_value(value), 1), 0);
}

static void check_proxy(const json_t *row) {
    MU_SCOPED(mu_proxy_clear) mu_proxy proxy = {0};
    mu_status status = mu_proxy_read(&proxy);
    char expected[256] = "";
    if (*text_of(row, "error")) {
        mu_text_append(expected, sizeof expected, "cannot use the proxy in https_proxy: %s",
                       text_of(row, "error"));
        assert_string_equal(status.message, expected);
        return;
    }
    assert_ok(status);
    assert_int_equal(mu_proxy_is_named(), *text_of(row, "variable") != '\0');
    assert_string_equal(proxy.variable ? proxy.variable : "", text_of(row, "variable"));
    assert_string_equal(proxy.address.text, text_of(row, "address"));
    if (*text_of(row, "basic"))
        mu_text_append(expected, sizeof expected, "Proxy-Authorization:Basic %s",
                       text_of(row, "basic"));
    assert_string_equal(proxy.header ? proxy.header : "", expected);
}

TEST(the_proxy_is_read_as_the_cases_say) {
    MU_SCOPED(json_t_drop) json_t *cases = load_cases("proxies");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        enter_environment(json_array_get(cases, i));
        check_proxy(json_array_get(cases, i));
    }
}

static void check_targets(const json_t *row, const char *key, bool exempt) {
    const json_t *targets = json_object_get(row, key);
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *text = json_string_value(json_array_get(targets, i));
        mu_address target;
        assert_ok(mu_address_parse(text, 0, &target));
        if (mu_proxy_exempts(&target) != exempt)
            fail_msg("%s is not %s with %s", text, key, json_dumps(json_object_get(row, "env"), 0));
    }
}

TEST(hosts_are_exempt_as_the_cases_say) {
    MU_SCOPED(json_t_drop) json_t *cases = load_cases("exemptions");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        enter_environment(json_array_get(cases, i));
        check_targets(json_array_get(cases, i), "exempt", true);
        check_targets(json_array_get(cases, i), "proxied", false);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_proxy_is_read_as_the_cases_say),
        cmocka_unit_test(hosts_are_exempt_as_the_cases_say),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
