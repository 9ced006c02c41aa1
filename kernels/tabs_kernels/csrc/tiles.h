/* Intel's matrix tiles (AMX): eight of them, each 16 rows of 64 bytes. As in simd.h, each instruction has a plain twin. */

enum { TILE_HEIGHT = 16, TILE_BYTES = 64 };

#if defined(USE_TILES)
static void start_tiles(void) {
    struct { uint8_t palette, unused[15]; uint16_t bytes[16]; uint8_t rows[16]; } shapes = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) shapes.bytes[tile] = TILE_BYTES, shapes.rows[tile] = TILE_HEIGHT;
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

#define end_tiles() __asm__ volatile("tilerelease" : :)
#define tile_zero(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define tile_load(tile, from, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((int64_t)(stride)) : "memory")
#define tile_store(tile, to) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((int64_t)TILE_BYTES) : "memory")
#define tile_add_pair_products(sums, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

#else
static _Thread_local uint32_t tiles[8][TILE_HEIGHT][TILE_BYTES / 4];

INLINE void start_tiles(void) {}
INLINE void end_tiles(void) {}
INLINE void tile_zero(int tile) { memset(tiles[tile], 0, sizeof tiles[tile]); }
INLINE void tile_store(int tile, void *to) { memcpy(to, tiles[tile], sizeof tiles[tile]); }

INLINE void tile_load(int tile, const void *from, int64_t stride) {
    for (int row = 0; row < TILE_HEIGHT; row++) memcpy(tiles[tile][row], (const char *)from + row * stride, TILE_BYTES);
}

/* sums += a times b, where each word holds two bf16 numbers. */
static inline void tile_add_pair_products(int sums, int a, int b) {
    for (int row = 0; row < TILE_HEIGHT; row++)
        for (int i = 0; i < TILE_HEIGHT; i++)
            store(tiles[sums][row], add_pair_products(load(tiles[sums][row]), (floats)((words){0} + tiles[a][row][i]), load(tiles[b][i])));
}
#endif
