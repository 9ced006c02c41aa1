/* The vote. A token flows from `work` through the screen, the queue, the draws and the tally. */

#include "noise.h"
#include "teacher.h"
#include "products.h"
#include "worker.h"
#include "tally.h"
#include "draws.h"
#include "queue.h"
#include "screen.h"

INLINE int64_t slots_in(const struct problem *p, int64_t sentence) {
    return p->lengths ? p->lengths[sentence] : p->tokens / p->sentences;
}

/* Takes the next run of sentences. Runs shrink towards the end, so that threads finish together. */
static struct place claim(const struct problem *p, struct schedule *schedule, int64_t *end_sentence) {
    pthread_mutex_lock(&schedule->lock);
    struct place start = schedule->next, end = start;
    int64_t wanted = (p->tokens - start.slot) / (4 * schedule->threads);
    wanted = wanted < 16 ? 16 : wanted > 1024 ? 1024 : wanted;
    while (end.sentence < p->sentences && end.slot - start.slot < wanted) end.slot += slots_in(p, end.sentence++);
    if (p->mask) for (int64_t slot = start.slot; slot < end.slot; slot++) end.voter += p->mask[slot] != 0;
    else end.voter = end.slot;
    schedule->next = end;
    pthread_mutex_unlock(&schedule->lock);
    *end_sentence = end.sentence;
    return start;
}

static void read_sentences(struct worker *w, struct place at, int64_t end_sentence) {
    const struct problem *p = w->problem;
    for (; at.sentence < end_sentence; at.sentence++) {
        start_sentence(p, at.sentence);
        int64_t element = p->lengths ? at.slot * p->token_stride : at.sentence * p->sentence_stride;
        for (int64_t end = at.slot + slots_in(p, at.sentence); at.slot < end; at.slot++, element += p->token_stride) {
            if (p->mask && !p->mask[at.slot]) {
                write_masked_token(p, at.slot);
                continue;
            }
            struct token *token = &w->group[w->grouped++];
            token->row = p->features + element * element_bytes(p);
            token->place = at;
            at.voter++;
            if (w->grouped == GROUP) screen_group(w);
        }
    }
}

static bool work(const struct problem *p, struct teacher *t, struct schedule *schedule) {
    struct worker w = {.problem = p, .teacher = t, .open_sentence = -1, .lookahead_step = lookahead_step(p, t)};
    char *scratch = aligned_alloc(64, lay_out_worker(&w, NULL));
    if (!scratch) return false;
    lay_out_worker(&w, scratch);
    for (;;) {
        int64_t end_sentence;
        struct place start = claim(p, schedule, &end_sentence);
        if (start.sentence == end_sentence) break;
        read_sentences(&w, start, end_sentence);
    }
    if (w.grouped) screen_group(&w);
    empty_queue(&w);
    close_sentence(&w);
    free(scratch);
    return true;
}
