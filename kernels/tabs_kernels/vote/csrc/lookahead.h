/* The screen waits for memory, and the draws for arithmetic. So every loop asks for some of the coming rows, and the
   two overlap. Addresses here are never read, so they may lie outside the features. */

enum { NEAREST_AHEAD = (SMALL_CORE ? 4 : 32) << 10 };     /* bytes */
enum { FARTHEST_AHEAD = (SMALL_CORE ? 128 : 512) << 10 }; /* must fit in L2 beside the weight cache */

/* What one loop asks for: a step in each of its turns. */
struct lookahead {
    uintptr_t next, step;
};

struct stream {
    uintptr_t read, fetched, end; /* `end` is that of the thread's run, or 0 where its rows have gaps */
};

INLINE void fetch(struct lookahead *ahead) {
    __builtin_prefetch((const void *)ahead->next, 0, SMALL_CORE ? 3 : 2);
    ahead->next += ahead->step;
}

/* For a loop with time to spare, in whose turn memory delivers about `step` bytes. */
INLINE struct lookahead spare_lookahead(struct stream *s, int64_t turns, uintptr_t step) {
    if (s->fetched >= s->end || s->fetched > s->read + FARTHEST_AHEAD) return (struct lookahead){(uintptr_t)s, 0};
    s->fetched += turns * step;
    return (struct lookahead){s->fetched - turns * step, step};
}

/* For a loop that reads `bytes` of the stream itself, up to `read`. It must at least keep its distance. */
INLINE struct lookahead reading_lookahead(struct stream *s, uintptr_t read, int64_t bytes, int64_t turns, uintptr_t step) {
    const bool has_lead = s->end && read >= s->read && s->fetched > read + NEAREST_AHEAD + bytes;
    s->read = read;
    if (has_lead) return spare_lookahead(s, turns, step);
    s->fetched = read + NEAREST_AHEAD + bytes;
    return (struct lookahead){read + NEAREST_AHEAD, round_up(bytes, turns) / turns};
}
