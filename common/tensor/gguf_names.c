#include "tensor/gguf_names.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define SUFFIX ".gguf"
#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

bool mu_is_gguf_name(const char *path) {
    return mu_text_ends_with(path, SUFFIX);
}

mu_gguf_name mu_gguf_name_parse(const char *path) {
    mu_gguf_name name = {0};
    MU_SET_TEXT(name.stem.text, path);
    char *end = strchr(name.stem.text, '\0') - strlen(SUFFIX);
    if (fnmatch("*-" NUMBER "-of-" NUMBER SUFFIX, name.stem.text, 0) == 0) {
        end -= strlen("-00001-of-00003");
        name.part = (uint32_t)strtoul(end + strlen("-"), NULL, 10);
        name.parts = (uint32_t)strtoul(end + strlen("-00001-of-"), NULL, 10);
    }
    *end = '\0';
    return name;
}

bool mu_is_first_gguf_name(const char *path) {
    return mu_is_gguf_name(path) && mu_gguf_name_parse(path).part <= 1;
}

mu_status mu_gguf_name_part(const mu_gguf_name *name, uint32_t part, mu_path *out) {
    if (name->parts == 0)
        return mu_path_format(out, "%s" SUFFIX, name->stem.text);
    return mu_path_format(out, "%s-%05u-of-%05u" SUFFIX, name->stem.text, part, name->parts);
}
