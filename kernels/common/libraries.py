"""What the peers on cuBLAS share."""

from ridgepoint.spec.buffers import Buffer, Role

# Four times what NVIDIA recommends for Hopper, so that no algorithm is ruled out for want of it.
WORKSPACE = Buffer("workspace", (128 << 20,), "u8", Role.SCRATCH)
