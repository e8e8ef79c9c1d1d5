// The kernel of in_a_chain.cuh, which mlp_fp8 shares.
#include "in_a_chain.cuh"

QUANTISE_IN_A_CHAIN(quantise, false, DTYPE)
QUANTISE_IN_A_CHAIN(norm_and_quantise, true, DTYPE)
