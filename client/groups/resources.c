#include "client/groups/resources.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

/* Its units fit in 63 bits. */
#define LARGEST_AMOUNT 9e14

static const char *usual_spelling(const char *name) {
    static const char *const known[] = {MU_CPU, MU_GPU, MU_MEMORY};
    for (size_t i = 0; i < MU_COUNT(known); i++)
        if (strcasecmp(name, known[i]) == 0)
            return known[i];
    return name;
}

static mu_status check_amount(const char *name, double amount) {
    if (!(amount >= 0))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the resource %s must not be negative, and is %g",
                        name, amount);
    if (amount > LARGEST_AMOUNT || (amount > 0 && amount < mu_amount_of(1)))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the resource %s must be 0, or from %g to %g, not %g",
                        name, mu_amount_of(1), LARGEST_AMOUNT, amount);
    if (mu_text_equal(name, MU_GPU) && amount > 1 && amount != floor(amount))
        return MU_ERROR(MU_INVALID_ARGUMENT, "GPU must be a whole number or a share of one, not %g",
                        amount);
    return MU_OK;
}

mu_status mu_resources_set(mu_resources *resources, const char *name, double amount) {
    mu_amount item;
    if (!mu_text_is_set(name) || !mu_text_is_printable(name) ||
        !MU_SET_TEXT(item.name, usual_spelling(name)))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "a resource's name is 1 to %zu bytes of text, not '%.80s'",
                        sizeof item.name - 1, name ? name : "");
    MU_TRY(check_amount(item.name, amount));
    /* Down, so that three thirds fit in one; but 0.57 is a hair under 5,700 units. */
    item.units = (uint64_t)(amount * (double)MU_ONE + 1e-6);
    const mu_amount *old = mu_resources_find(resources, item.name);
    if (!old && resources->count == MU_MAX_RESOURCES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "there may be at most %d kinds of resource",
                        MU_MAX_RESOURCES);
    resources->items[old ? (size_t)(old - resources->items) : resources->count++] = item;
    return MU_OK;
}

static mu_status parse_amount(const char *name, const char *text, double *out) {
    if (*text == '-' && !mu_failed(mu_parse_real(text + 1, out))) {
        *out = -*out;
        return MU_OK;
    }
    if (!mu_text_equal(usual_spelling(name), MU_MEMORY))
        return mu_parse_real(text, out);
    uint64_t bytes = 0;
    MU_TRY(mu_parse_bytes(text, &bytes));
    *out = (double)bytes;
    return MU_OK;
}

static mu_status parse_one(const char *text, mu_resources *resources) {
    MU_SCOPED(mu_free_drop) char *name = NULL;
    MU_TRY(mu_text_format(&name, "%s", text));
    char *count = strrchr(name, '=');
    if (!count)
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%.80s' is not NAME=COUNT, such as GPU=1", text);
    *count++ = '\0';
    mu_text_trim(name);
    mu_text_trim(count);
    double amount = 0;
    MU_TRY(mu_within(parse_amount(name, count, &amount), "the resource %.80s", name));
    return mu_resources_set(resources, name, amount);
}

mu_status mu_resources_parse(const mu_strings *texts, mu_resources *resources) {
    for (size_t i = 0; i < texts->count; i++)
        MU_TRY(parse_one(texts->items[i], resources));
    return MU_OK;
}

mu_status mu_resources_read(mu_pb_resource *const *items, size_t count, mu_resources *out) {
    out->count = 0;
    for (size_t i = 0; i < count; i++)
        MU_TRY(mu_resources_set(out, items[i]->name, items[i]->amount));
    return MU_OK;
}

const mu_amount *mu_resources_find(const mu_resources *resources, const char *name) {
    for (size_t i = 0; i < resources->count; i++)
        if (mu_text_equal(resources->items[i].name, name))
            return &resources->items[i];
    return NULL;
}

uint64_t mu_resources_units(const mu_resources *resources, const char *name) {
    const mu_amount *found = mu_resources_find(resources, name);
    return found ? found->units : 0;
}

void mu_resources_list(const mu_resources *resources, mu_resource *out) {
    for (size_t i = 0; i < resources->count; i++)
        out[i] = (mu_resource){resources->items[i].name, mu_amount_of(resources->items[i].units)};
}

mu_pb_resource **mu_resources_to_messages(const mu_resources *resources,
                                          mu_resource_messages *storage) {
    for (size_t i = 0; i < resources->count; i++) {
        const mu_amount *item = &resources->items[i];
        storage->values[i] =
            MU_PB(resource, .name = (char *)item->name, .amount = mu_amount_of(item->units));
        storage->items[i] = &storage->values[i];
    }
    return storage->items;
}

mu_list_text mu_format_amount(const char *name, double amount) {
    mu_list_text out = {""};
    if (mu_text_equal(name, MU_MEMORY))
        mu_text_append(out.text, sizeof out.text, "%s %s", mu_format_bytes((uint64_t)amount).text,
                       name);
    else
        mu_text_append(out.text, sizeof out.text, "%.10g %s", amount, name);
    return out;
}

mu_list_text mu_format_resources(const mu_resources *resources) {
    mu_list_text out = {""};
    for (size_t i = 0; i < resources->count; i++) {
        const mu_amount *item = &resources->items[i];
        mu_text_append(out.text, sizeof out.text, "%s%s", i ? ", " : "",
                       mu_format_amount(item->name, mu_amount_of(item->units)).text);
    }
    return resources->count ? out : (mu_list_text){"nothing"};
}
