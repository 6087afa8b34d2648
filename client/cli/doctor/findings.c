#include "client/cli/doctor/doctor.h"

#include <stdarg.h>

#include "base/text.h"

mu_status mu_doctor_note(json_t *findings, const char *check, const char *subject,
                         const char *remedy, const char *format, ...) {
    char trouble[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(trouble, sizeof trouble, format, values);
    va_end(values);
    mu_text_clean(trouble);
    json_t *finding = json_pack("{s:s, s:s, s:s, s:s}", "check", check, "subject", subject,
                                "trouble", trouble, "remedy", remedy);
    return mu_allocated(json_array_append_new(findings, finding) == 0 ? findings : NULL);
}

static const char *text_of(const json_t *finding, const char *key) {
    return json_string_value(json_object_get(finding, key));
}

void mu_doctor_print(const json_t *findings) {
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        printf("%s: %s\n  To mend it: %s.\n\n", text_of(finding, "subject"),
               text_of(finding, "trouble"), text_of(finding, "remedy"));
    }
}
