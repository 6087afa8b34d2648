/* Looking things up in a round's config. */
#include "base/text.h"
#include "client/training/trainer_private.h"

/* One with no value if the key is absent. */
static mu_pb_config_entry find(const mu_round_config *config, const char *key) {
    for (size_t i = 0; config && i < config->count; i++)
        if (mu_text_equal(config->entries[i]->key, key))
            return *config->entries[i];
    return MU_PB(config_entry);
}

double mu_round_config_number(const mu_round_config *config, const char *key, double fallback) {
    mu_pb_config_entry entry = find(config, key);
    if (entry.value_case == MU_PB_CONFIG_ENTRY_HAS_INTEGER)
        return (double)entry.integer;
    return entry.value_case == MU_PB_CONFIG_ENTRY_HAS_REAL ? entry.real : fallback;
}

int64_t mu_round_config_integer(const mu_round_config *config, const char *key, int64_t fallback) {
    mu_pb_config_entry entry = find(config, key);
    return entry.value_case == MU_PB_CONFIG_ENTRY_HAS_INTEGER ? entry.integer : fallback;
}

bool mu_round_config_flag(const mu_round_config *config, const char *key, bool fallback) {
    mu_pb_config_entry entry = find(config, key);
    return entry.value_case == MU_PB_CONFIG_ENTRY_HAS_FLAG ? entry.flag : fallback;
}

const char *mu_round_config_text(const mu_round_config *config, const char *key,
                                 const char *fallback) {
    mu_pb_config_entry entry = find(config, key);
    return entry.value_case == MU_PB_CONFIG_ENTRY_HAS_TEXT ? entry.text : fallback;
}
