#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/memory.h"
#include "support/testing.h"

TEST(every_form_of_address_parses_and_prints) {
    static const char *const cases[][2] = {
        {"node-1.example:80", "node-1.example:80"},
        {"node", "node:7100"},
        {" 192.0.2.1:65535\r\n", "192.0.2.1:65535"},
        {":0", "0.0.0.0:0"},
        {"[::1]:80", "[::1]:80"},
        {"[::1]", "[::1]:7100"},
        {"2001:db8::80", "[2001:db8::80]:7100"},
    };
    for (size_t i = 0; i < MU_COUNT(cases); i++) {
        mu_address address;
        assert_ok(mu_address_parse(cases[i][0], MU_COORDINATOR_PORT, &address));
        assert_string_equal(mu_address_format(&address).text, cases[i][1]);
    }
}

TEST(a_bad_address_is_quoted_back) {
    static const char *const cases[] = {
        "", "a b:1", "https://node:1", "[::1", "[::1]80", "node:", "node:65536", "node:-1", "a:b:1",
    };
    mu_address address;
    for (size_t i = 0; i < MU_COUNT(cases); i++)
        assert_fails(mu_address_parse(cases[i], 1, &address), MU_INVALID_ARGUMENT, cases[i]);
    char long_name[sizeof address.host + 1] = "";
    memset(long_name, 'a', sizeof address.host);
    assert_fails(mu_address_parse(long_name, 1, &address), MU_INVALID_ARGUMENT, "not an address");
}

TEST(hosts_are_told_apart) {
    assert_true(mu_host_is_ip("192.0.2.1") && mu_host_is_ip("::"));
    assert_false(mu_host_is_ip("192.0.2") || mu_host_is_ip("node"));
    assert_true(mu_host_is_loopback("127.1.2.3") && mu_host_is_loopback("::1") &&
                mu_host_is_loopback("LocalHost"));
    assert_false(mu_host_is_loopback("127.example") || mu_host_is_loopback("192.0.2.1"));
    assert_true(mu_host_is_wildcard("") && mu_host_is_wildcard("0.0.0.0") &&
                mu_host_is_wildcard("::"));
    assert_false(mu_host_is_wildcard("::1"));
}

TEST(listed_interfaces_are_addresses_that_others_could_use) {
    MU_SCOPED(mu_strings_clear) mu_strings hosts = {0};
    assert_ok(mu_address_list_interfaces(&hosts));
    for (size_t i = 0; i < hosts.count; i++) {
        assert_true(mu_host_is_ip(hosts.items[i]));
        assert_false(mu_host_is_loopback(hosts.items[i]));
        assert_int_not_equal(strncmp(hosts.items[i], "fe80:", 5), 0);
    }
}

TEST(a_listener_is_reached_over_loopback_and_holds_its_port_until_it_closes) {
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof place;
    assert_int_equal(bind(listener, (struct sockaddr *)&place, size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&place, &size), 0);
    const mu_address address = {"127.0.0.1", ntohs(place.sin_port)};

    mu_address local = {0};
    assert_ok(mu_address_route(&address, &local));
    assert_string_equal(local.host, "127.0.0.1");
    assert_fails(mu_address_check_free(&address), MU_ALREADY_EXISTS, "is in use");
    close(listener);
    assert_ok(mu_address_check_free(&address));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_address_parses_and_prints),
        cmocka_unit_test(a_bad_address_is_quoted_back),
        cmocka_unit_test(hosts_are_told_apart),
        cmocka_unit_test(listed_interfaces_are_addresses_that_others_could_use),
        cmocka_unit_test(a_listener_is_reached_over_loopback_and_holds_its_port_until_it_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
