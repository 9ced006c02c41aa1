/* From tags to frequencies and flags. */

/* Sentences start sure and agreed; their tokens can only change that. */
INLINE void start_sentence(const struct problem *p, int64_t sentence) {
    p->frequency[sentence] = 1;
    p->disagrees[sentence] = p->selected[sentence] = false;
}

INLINE void write_masked_token(const struct problem *p, int64_t slot) {
    p->labels[slot] = NO_LABEL;
    p->token_frequency[slot] = 1;
    p->token_disagrees[slot] = false;
}

INLINE void write_token(const struct problem *p, struct place place, int label, float frequency, bool broken) {
    bool disagrees = broken || (p->student_labels && p->student_labels[place.slot] != label);
    p->labels[place.slot] = label;
    p->token_frequency[place.slot] = frequency;
    p->token_disagrees[place.slot] = disagrees;
    if (disagrees) p->disagrees[place.sentence] = p->selected[place.sentence] = true;
}

/* SplitMix64's finaliser. Summed over the tags that a draw changed, it names the draw's sequence. */
INLINE uint64_t mix(uint64_t key) {
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9;
    key = (key ^ key >> 27) * 0x94D049BB133111EB;
    return key ^ key >> 31;
}

/* How often the commonest hash stands. Mostly that is 0, the labels at mu. */
static int most_equal(const uint64_t *hashes, int draws) {
    int most = 0;
    for (int draw = 0; draw < draws; draw++) most += !hashes[draw];
    if (2 * most >= draws) return most;
    struct { uint16_t draw, count; } table[4 * MAX_DRAWS];
    const uint32_t size = 4 * draws;
    memset(table, 0, size * sizeof *table);
    for (int draw = 0; draw < draws; draw++) {
        uint32_t at = (hashes[draw] >> 32) * size >> 32;
        while (table[at].count && hashes[table[at].draw] != hashes[draw]) at = at + 1 < size ? at + 1 : 0;
        table[at].draw = draw;
        most = ++table[at].count > most ? table[at].count : most;
    }
    return most;
}

static void close_sentence(struct worker *w) {
    if (w->open_sentence < 0) return;
    const struct problem *p = w->problem;
    const int mode = most_equal(w->hashes, p->draws);
    p->frequency[w->open_sentence] = (float)mode / p->draws;
    p->selected[w->open_sentence] |= mode < p->sure_count;
    w->open_sentence = -1;
}

/* Tokens must come in order, so that a sentence is complete when the next one opens. */
static void tally_token(struct worker *w, const struct token *token, const int32_t *tags) {
    const struct problem *p = w->problem;
    const int draws = p->draws, label = token->label;
    int unchanged = 0;
    for (int draw = 0; draw < draws; draw++) unchanged += tags[draw] == label;
    int mode = unchanged;
    if (unchanged < draws) {
        if (w->open_sentence != token->place.sentence) {
            close_sentence(w);
            w->open_sentence = token->place.sentence;
            memset(w->hashes, 0, draws * sizeof *w->hashes);
        }
        for (int draw = 0; draw < draws; draw++) {
            uint64_t hash = mix(token->place.slot * MAX_CLASSES + tags[draw] + 1);
            w->hashes[draw] += tags[draw] == label ? 0 : hash;
        }
    }
    if (2 * unchanged < draws) {
        for (int draw = 0; draw < draws; draw++) {
            int count = ++w->tallies[tags[draw]];
            mode = count > mode ? count : mode;
        }
        for (int draw = 0; draw < draws; draw++) w->tallies[tags[draw]] = 0;
    }
    write_token(p, token->place, label, (float)mode / draws, false);
}
