"""The sizes at which kernels change their ways. Each was found by timing."""

SMALL = 256  # elements, up to which a call of NumPy costs more than its arithmetic
LARGE = 1024  # elements, beyond which a few more calls pay
HUGE = 4096  # elements, beyond which many more do
CACHED = 16_384  # elements that stay in the fastest cache
BLOCK_BYTES = 2**19  # of an operand, so that a formula's temporaries stay in the cache
SHORT_LINE = 64  # NumPy starts a reduction afresh for each line, which costs more than it does
LONG_LINE = 512  # elements, from which a Python loop over lines costs little
SAFE_TERMS = 256  # so many can be added one after another in float32
HALVED_FROM = 48  # rows of a matrix
NATIVE = 16_384  # elements, from which a formula of many steps is compiled
SHARED = 100_000  # elements, from which even one step gains from a second core
NATIVE_BYTES = 8192  # of an operand, so that a compiled formula works in the fastest cache
VARIANTS = 32  # of one formula. Lines of ever new lengths must not cost a compilation each
WEIGHT_BYTES = 2**18  # up to which a native product keeps its matrix in the cache, as BLAS does any
