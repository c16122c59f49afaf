/* The matrix product with AVX-512's vectors of sixteen floats. */
#if defined(__x86_64__) && !defined(FLOWRL_PORTABLE)
#define WIDE
#define BY_TILES by_wide_tiles
#include "tiles.h"
#endif
