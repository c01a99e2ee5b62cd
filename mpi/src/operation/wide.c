/* Arithmetic on the floating-point types that Rust lacks. Operands need not be aligned. */

#include <float.h>
#include <stddef.h>
#include <string.h>

typedef long double long_double;
#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

#define COMBINE(name, type, size, result)                                    \
    void weft_##name(const char *left, char *right, size_t count)            \
    {                                                                        \
        for (size_t i = 0; i < count; i++) {                                 \
            type a, b;                                                       \
            memcpy(&a, left + i * sizeof a, size);                           \
            memcpy(&b, right + i * sizeof b, size);                          \
            b = result;                                                      \
            memcpy(right + i * sizeof b, &b, size);                          \
        }                                                                    \
    }

#define ARITHMETIC(real)                                                                      \
    typedef struct { real re, im; } real##_complex;                                           \
    COMBINE(real##_sum, real, sizeof a, a + b)                                                \
    COMBINE(real##_product, real, sizeof a, a * b)                                            \
    COMBINE(real##_min, real, sizeof a, a < b ? a : b)                                        \
    COMBINE(real##_max, real, sizeof a, a > b ? a : b)                                        \
    COMBINE(real##_complex_sum, real##_complex, sizeof a,                                     \
            ((real##_complex){a.re + b.re, a.im + b.im}))                                     \
    COMBINE(real##_complex_product, real##_complex, sizeof a,                                 \
            ((real##_complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}))

ARITHMETIC(long_double)
ARITHMETIC(quad)

/* The padding after the index is not the library's to touch. */
typedef struct { long double value; int index; } located;
#define LOCATED_SIZE (offsetof(located, index) + sizeof(int))
#define TIE_GOES_LEFT (a.value == b.value && a.index < b.index)

COMBINE(long_double_minloc, located, LOCATED_SIZE, a.value < b.value || TIE_GOES_LEFT ? a : b)
COMBINE(long_double_maxloc, located, LOCATED_SIZE, a.value > b.value || TIE_GOES_LEFT ? a : b)

#define CONVERT(from, to)                                                    \
    void weft_##from##_to_##to(char *bytes)                                  \
    {                                                                        \
        from old;                                                            \
        memcpy(&old, bytes, sizeof old);                                     \
        to converted = (to)old;                                              \
        memcpy(bytes, &converted, sizeof converted);                         \
    }

CONVERT(long_double, quad)
CONVERT(quad, long_double)
