/* The CRF kernels for one instruction set. Lanes run along the tags, and threads take sentences in turn. */

#include "tables.h"
#include "sums.h"
#include "viterbi.h"

static bool crf_work(const void *call, atomic_llong *next_sentence) {
    const struct crf *crf = call;
    struct tables t = {.crf = crf, .tags = crf->tags, .width = round_up(crf->tags, LANES)};
    char *scratch = aligned_alloc(64, lay_out_tables(&t, NULL));
    if (!scratch) return false;
    lay_out_tables(&t, scratch);
    fill_tables(&t);
    for (int64_t sentence; (sentence = atomic_fetch_add(next_sentence, 1)) < crf->batch;)
        crf->paths ? decode_sentence(&t, sentence) : sum_sentence(&t, sentence);
    free(scratch);
    return true;
}
