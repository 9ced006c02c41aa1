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

static void close_sentence(struct worker *w) {
    if (w->open_sentence < 0) return;
    const struct problem *p = w->problem;
    int mode = 0;
    /* Take out the first hash and its equals, until too few are left to beat the best count. */
    for (int left = p->draws; left > mode;) {
        uint64_t first = w->hashes[0];
        int others = 0;
        for (int draw = 1; draw < left; draw++) {
            uint64_t hash = w->hashes[draw];
            w->hashes[others] = hash;
            others += hash != first;
        }
        if (left - others > mode) mode = left - others;
        left = others;
    }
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
