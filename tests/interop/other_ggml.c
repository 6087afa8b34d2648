/* Preloaded, this has llama.cpp pass for one of another version. */
const char *ggml_version(void);

const char *ggml_version(void) {
    return "0.9.4";
}
