#include "client/llama/pattern.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "client/llama/buffer.h"
#include "tensor/family.h"

typedef const struct ggml_tensor node;

static const struct {
    enum ggml_glu_op op;
    mu_activation activation;
} activations[] = {
    {GGML_GLU_OP_SWIGLU, MU_ACTIVATION_SILU},        {GGML_GLU_OP_GEGLU_ERF, MU_ACTIVATION_GELU},
    {GGML_GLU_OP_GEGLU, MU_ACTIVATION_GELU_TANH},    {GGML_GLU_OP_REGLU, MU_ACTIVATION_RELU},
    {GGML_GLU_OP_SWIGLU_OAI, MU_ACTIVATION_CLAMPED},
};

static bool is_view(node *tensor) {
    return tensor->op == GGML_OP_VIEW || tensor->op == GGML_OP_RESHAPE ||
           tensor->op == GGML_OP_PERMUTE || tensor->op == GGML_OP_TRANSPOSE ||
           tensor->op == GGML_OP_NONE;
}

static node *under_view(node *tensor) {
    return tensor->op == GGML_OP_VIEW ? tensor->src[0] : tensor;
}

static node *under_bias(node *tensor) {
    return tensor->op == GGML_OP_ADD_ID && mu_llama_is_stand_in(tensor->src[1]) ? tensor->src[0]
                                                                                : tensor;
}

static bool is_projection(node *tensor) {
    tensor = under_bias(tensor);
    return tensor->op == GGML_OP_MUL_MAT_ID && mu_llama_is_stand_in(tensor->src[0]);
}

static bool is_weighting(node *tensor) {
    return tensor->op == GGML_OP_MUL && is_projection(tensor->src[0]);
}

static bool is_slot(node *tensor) {
    return tensor->op == GGML_OP_VIEW &&
           (is_weighting(tensor->src[0]) || is_projection(tensor->src[0]));
}

/* llama.cpp asks of each weight whether some product of it could run here, with a nameless leaf for
 * the other operand. To agree would draw in the experts of a draft model too. */
static bool is_trial(node *tensor) {
    node *operand = tensor->src[tensor->op == GGML_OP_MUL_MAT_ID];
    return operand && operand->op == GGML_OP_NONE && !*operand->name;
}

bool mu_llama_claims(node *tensor) {
    if (is_view(tensor))
        return true;
    for (size_t i = 0; i < GGML_MAX_SRC; i++)
        if (tensor->src[i] && mu_llama_is_stand_in(tensor->src[i]))
            return !is_trial(tensor);
    return (tensor->op == GGML_OP_GLU && is_projection(under_view(tensor->src[0]))) ||
           is_weighting(tensor) || (tensor->op == GGML_OP_ADD && is_slot(tensor->src[1])) ||
           (tensor->op == GGML_OP_CONT && is_slot(tensor->src[0]));
}

/* A walk from the output back to the inputs. */
typedef struct walk {
    mu_llama_layer *layer;
    int steps, biases; /* of the nodes that compute, those that it has accounted for */
} walk;

static mu_status unexpected(node *tensor, const char *expected) {
    return MU_ERROR(MU_UNIMPLEMENTED, "'%s' (%s) stands where %s should", tensor->name,
                    ggml_op_desc(tensor), expected);
}

static bool is_named(node *tensor, const char *role, const char *suffix, uint32_t layer) {
    char name[GGML_MAX_NAME] = "";
    mu_text_append(name, sizeof name, "blk.%u.ffn_%s_exps.%s", layer, role, suffix);
    return mu_text_equal(tensor->name, name);
}

/* Gives what it multiplies. */
static mu_status read_projection(walk *self, node *tensor, const char *role, node **operand) {
    const mu_llama_layer *layer = self->layer;
    node *product = under_bias(tensor);
    bool biased = product != tensor;
    if (!is_projection(product) || !is_named(product->src[0], role, "weight", layer->index) ||
        product->src[2] != layer->ids ||
        (biased &&
         (!is_named(tensor->src[1], role, "bias", layer->index) || tensor->src[2] != layer->ids)))
        return unexpected(tensor, "a projection");
    self->steps += 1 + biased;
    self->biases += biased;
    *operand = product->src[1];
    return MU_OK;
}

static mu_status read_activation(node *glu, mu_activation *out) {
    struct {
        int32_t op, swapped;
        float slope, limit;
    } settings;
    memcpy(&settings, glu->op_params, sizeof settings);
    bool is_usual = settings.op != GGML_GLU_OP_SWIGLU_OAI ||
                    (settings.slope == MU_CLAMPED_SLOPE && settings.limit == MU_CLAMPED_LIMIT);
    for (size_t i = 0; glu->op == GGML_OP_GLU && glu->src[1] && !settings.swapped && is_usual &&
                       i < MU_COUNT(activations);
         i++) {
        *out = activations[i].activation;
        if (settings.op == (int32_t)activations[i].op)
            return MU_OK;
    }
    return unexpected(glu, "a known activation");
}

static mu_status read_first_half(walk *self, node *glu) {
    mu_llama_layer *layer = self->layer;
    MU_TRY(read_activation(glu, &layer->activation));
    self->steps++;
    node *gate = glu->src[0];
    node *up = glu->src[1];
    if (gate->op == GGML_OP_VIEW && up->op == GGML_OP_VIEW && gate->src[0] == up->src[0]) {
        if (gate->view_offs != 0 || up->view_offs != ggml_row_size(gate->type, gate->ne[0]))
            return unexpected(gate, "the first half of a product");
        int before = self->biases;
        MU_TRY(read_projection(self, gate->src[0], "gate_up", &layer->rows));
        self->biases += self->biases - before;
        return MU_OK;
    }
    node *same_rows = NULL;
    MU_TRY(read_projection(self, gate, "gate", &layer->rows));
    MU_TRY(read_projection(self, up, "up", &same_rows));
    return same_rows == layer->rows ? MU_OK : unexpected(same_rows, "the gate's input");
}

static bool is_slot_of(node *view, node *all, int64_t slot) {
    return view->op == GGML_OP_VIEW && view->src[0] == all &&
           view->view_offs == (size_t)slot * all->nb[1];
}

/* Gives what has the slots. */
static mu_status read_sum(walk *self, node *sum, node **out) {
    node *last = sum->src[sum->op == GGML_OP_ADD];
    if ((sum->op != GGML_OP_ADD && sum->op != GGML_OP_CONT) || !is_slot(last))
        return unexpected(sum, "the sum of the experts");
    node *all = *out = last->src[0];
    self->steps += sum->op == GGML_OP_CONT;
    for (int64_t slot = all->ne[1] - 1; slot > 0; slot--, self->steps++, sum = sum->src[0])
        if (sum->op != GGML_OP_ADD || !is_slot_of(sum->src[1], all, slot))
            return unexpected(sum, "the sum of the experts");
    return is_slot_of(sum->op == GGML_OP_CONT ? last : sum, all, 0)
               ? MU_OK
               : unexpected(sum, "the first expert");
}

static mu_status check_operands(const mu_llama_layer *layer) {
    node *weights = layer->weights;
    if (layer->rows->type != GGML_TYPE_F32 || layer->rows->ne[1] != 1 ||
        !ggml_is_contiguous(layer->rows))
        return unexpected(layer->rows, "one row of f32 for each token");
    if (weights && (weights->type != GGML_TYPE_F32 || weights->ne[0] != 1 ||
                    weights->ne[1] != layer->ids->ne[0] || weights->ne[2] != layer->ids->ne[1] ||
                    weights->op == GGML_OP_MUL_MAT_ID))
        return unexpected(weights, "the router's weights");
    return MU_OK;
}

static mu_status read_layer(walk *self) {
    mu_llama_layer *layer = self->layer;
    node *all = NULL;
    MU_TRY(read_sum(self, layer->output, &all));
    if (is_weighting(all)) {
        layer->weights = all->src[1];
        all = all->src[0];
        self->steps++;
    }
    uint64_t index = 0;
    layer->down = under_bias(all)->src[0];
    layer->ids = under_bias(all)->src[2];
    mu_skip_pattern(layer->down->name, "blk.#", &index);
    layer->index = (uint32_t)index;
    node *glu = NULL;
    MU_TRY(read_projection(self, all, "down", &glu));
    MU_TRY(read_first_half(self, glu));
    layer->biased = self->biases > 0;
    if (layer->biased && self->biases != MU_PROJECTIONS)
        return MU_ERROR(MU_UNIMPLEMENTED, "only some of its projections have a bias");
    return check_operands(layer);
}

mu_status mu_llama_recognize(struct ggml_cgraph *graph, mu_llama_layer *out) {
    *out = (mu_llama_layer){0};
    int steps = 0;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        if (is_view(ggml_graph_node(graph, i)))
            continue;
        out->output = ggml_graph_node(graph, i);
        steps++;
    }
    if (!out->output)
        return MU_ERROR(MU_UNIMPLEMENTED, "it computes nothing");
    walk self = {.layer = out};
    MU_TRY(read_layer(&self));
    if (self.steps != steps)
        return MU_ERROR(MU_UNIMPLEMENTED, "layer %u has %d steps beside its experts'", out->index,
                        steps - self.steps);
    return MU_OK;
}

mu_status mu_llama_check_layer(const mu_llama_layer *layer, const mu_manifest *manifest) {
    const mu_expert_shape *shape = &manifest->shape;
    if (layer->activation != shape->activation || layer->biased != shape->biased ||
        !layer->weights != shape->weighs_input)
        return MU_ERROR(MU_UNIMPLEMENTED,
                        "layer %u has another activation, bias or weighting than a %s expert",
                        layer->index, manifest->model_type);
    if (layer->rows->ne[0] != shape->hidden || layer->output->ne[0] != shape->hidden)
        return MU_ERROR(MU_UNIMPLEMENTED, "the rows of layer %u are not %u wide", layer->index,
                        shape->hidden);
    return MU_OK;
}
