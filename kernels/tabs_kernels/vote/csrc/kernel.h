/* The vote. A token flows from `work` through the screen, the queue, the trials, the draws and the tally. */

#include "noise.h"
#include "teacher.h"
#include "weight_cache.h"
#include "lookahead.h"
#include "products.h"
#include "worker.h"
#include "tally.h"
#include "integer_products.h"
#include "int8_screen.h"
#include "draws.h"
#include "close_calls.h"
#include "queue.h"
#include "screen.h"

INLINE bool is_packed(const struct problem *p) { return p->lengths || p->offsets; }

INLINE int64_t slots_in(const struct problem *p, int64_t sentence) {
    if (p->offsets) return p->offsets[sentence + 1] - p->offsets[sentence];
    return p->lengths ? p->lengths[sentence] : p->tokens / p->sentences;
}

/* Takes the next run of sentences. Runs shrink towards the end, so that threads finish together. */
static struct place claim(const struct problem *p, struct schedule *schedule, struct place *after) {
    pthread_mutex_lock(&schedule->lock);
    struct place start = schedule->next, end = start;
    int64_t wanted = (p->tokens - start.slot) / (4 * schedule->threads);
    wanted = wanted < 16 ? 16 : wanted > 4096 ? 4096 : wanted;
    while (end.sentence < p->sentences && end.slot - start.slot < wanted) end.slot += slots_in(p, end.sentence++);
    if (p->mask) for (int64_t slot = start.slot; slot < end.slot; slot++) end.voter += p->mask[slot] != 0;
    else end.voter = end.slot;
    schedule->next = end;
    pthread_mutex_unlock(&schedule->lock);
    *after = end;
    return start;
}

static void read_sentences(struct worker *w, struct place at, int64_t end_sentence) {
    const struct problem *p = w->problem;
    for (; at.sentence < end_sentence; at.sentence++) {
        start_sentence(p, at.sentence);
        int64_t element = is_packed(p) ? at.slot * p->token_stride : at.sentence * p->sentence_stride;
        for (int64_t end = at.slot + slots_in(p, at.sentence); at.slot < end; at.slot++, element += p->token_stride) {
            if (p->mask && !p->mask[at.slot]) {
                write_masked_token(p, at.slot);
                continue;
            }
            struct token *token = &w->group[w->grouped++];
            token->row = p->features + element * element_bytes(p);
            token->place = at;
            at.voter++;
            if (w->grouped == group_size(w)) screen_group(w);
        }
    }
}

INLINE bool has_no_gaps(const struct problem *p) {
    if (p->mask || p->hidden_stride != 1 || p->token_stride != p->hidden) return false;
    return is_packed(p) || p->sentence_stride * p->sentences == p->tokens * p->hidden;
}

static bool work(const struct problem *p, struct teacher *t, struct schedule *schedule) {
    struct worker w = {.problem = p, .teacher = t, .open_sentence = -1, .thread = atomic_fetch_add(&schedule->started, 1)};
    char *scratch = aligned_alloc(64, lay_out_worker(&w, NULL));
    if (!scratch) return false;
    lay_out_worker(&w, scratch);
    memset(w.contender_counts, 0, p->classes);
    w.is_coarse = t->is_coarse;
#if TILES
    if (has_tiles(t)) start_tiles();
#endif
    for (;;) {
        struct place end, start = claim(p, schedule, &end);
        if (start.sentence == end.sentence) break;
        w.stream = (struct stream){.end = has_no_gaps(p) ? (uintptr_t)p->features + end.slot * p->hidden * element_bytes(p) : 0};
        read_sentences(&w, start, end.sentence);
    }
    if (w.grouped) screen_group(&w);
    try_queue(&w);
    empty_queue(&w);
    close_sentence(&w);
#if TILES
    if (has_tiles(t)) end_tiles();
#endif
    free(scratch);
    return true;
}
