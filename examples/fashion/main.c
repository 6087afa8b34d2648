/* Trains a perceptron on Fashion-MNIST in C alone. host.c embeds the coordinator, and trainer.c is
 * each of the other processes, which reach it over TLS. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "host.h"
#include "trainer.h"

#define USAGE                                                                          \
    "Usage: example-fashion [--trainers 4] [--steps 3000] [--topk RATIO] [--seed 0]\n" \
    "                       [--data DIR] STATE_DIR\n"                                  \
    "       MUSTER_TOKEN=TOKEN example-fashion --trainer [--data DIR]\n"

static double number(const char *flag, double least, double most) {
    char *end = NULL;
    double value = strtod(optarg, &end);
    if (end > optarg && !*end && value >= least && value <= most)
        return value;
    fprintf(stderr, "--%s takes a number from %g to %g, not '%s'\n", flag, least, most, optarg);
    exit(2);
}

/* Leaves the state folder NULL for a trainer. */
static bool parse(int argc, char **argv, plan *out) {
    static const struct option options[] = {
        {"trainers", required_argument, NULL, 'n'},
        {"steps", required_argument, NULL, 's'},
        {"topk", required_argument, NULL, 'k'},
        {"seed", required_argument, NULL, 'r'},
        {"data", required_argument, NULL, 'd'},
        {"trainer", no_argument, NULL, 't'},
        {0},
    };
    int operands = 1;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'n')
            out->trainers = (uint32_t)number("trainers", 1, MOST_TRAINERS);
        else if (option == 's')
            out->steps = (uint64_t)number("steps", 1, 1e9);
        else if (option == 'k')
            out->topk_ratio = number("topk", 0, 1);
        else if (option == 'r')
            out->seed = (uint64_t)number("seed", 0, 1e9);
        else if (option == 'd')
            out->data_dir = optarg;
        else if (option == 't')
            operands = 0;
        else
            return false;
    }
    out->state_dir = argv[optind];
    return argc - optind == operands;
}

int main(int argc, char **argv) {
    plan wish = {.data_dir = "/usr/share/datasets/fashion-mnist", .trainers = 4, .steps = 3000};
    if (!parse(argc, argv, &wish)) {
        fputs(USAGE, stderr);
        return 2;
    }
    dataset data = {0};
    bool done = dataset_read(wish.data_dir, wish.state_dir ? "t10k" : "train", &data);
    if (done) {
        mu_status status = wish.state_dir ? host(&wish, &data) : train(&data);
        done = status.code == MU_SUCCESS;
        if (!done)
            fprintf(stderr, "%s\n", status.message);
    }
    dataset_clear(&data);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
