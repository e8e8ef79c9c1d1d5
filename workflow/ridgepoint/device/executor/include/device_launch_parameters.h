// cuda_on_cpu.h has what a kernel needs of the real header, and clashes with the rest.
#pragma once
