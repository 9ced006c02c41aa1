/* One call on a batch of sentences. With `paths` it decodes; otherwise it sums. Optional arrays are NULL. */
struct crf {
    int64_t batch, length;
    int tags;
    const float *emissions, *transitions, *start, *end;
    const uint8_t *mask;
    const int64_t *given; /* the path to take off the sum, or the gold tags that index the costs */
    const float *costs;
    float *value, *per_position, *per_transition;
    int64_t *paths;
};
