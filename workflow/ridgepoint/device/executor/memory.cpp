// Checks every load and store. g++ calls the hooks at the end of this file because kernels are
// compiled with -fsanitize=thread,alignment; no sanitizer library is involved.
#include <string.h>

#include <algorithm>
#include <ptx/shared.cuh>

#include "machine.h"

namespace executor {
namespace {

constexpr int kSpinRepeats = 20000;

Range dynamic_range() { return {thread->block->dynamic_shared, launch->shared_bytes}; }

bool is_shared(const void* address, size_t bytes) {
  return dynamic_range().holds(address, bytes) || static_shared.holds(address, bytes);
}

bool is_built_in(const void* address) {
  const auto is_in = [=](const auto& index) {
    return Range{reinterpret_cast<const uint8_t*>(&index), sizeof index}.holds(address, 1);
  };
  return is_in(threadIdx) || is_in(blockIdx) || is_in(blockDim) || is_in(gridDim);
}

uint64_t value_at(const void* address, size_t bytes) {
  uint64_t value = 0;
  memcpy(&value, address, std::min(bytes, sizeof value));
  return value;
}

// A thread that only ever finds one value at one address is waiting for it to change. Saying so
// lets the scheduler report a deadlock.
void notice_spin(const void* address, size_t bytes) {
  const uint64_t value = value_at(address, bytes);
  if (address != thread->last_address || value != thread->last_value) {
    thread->last_address = address, thread->last_value = value, thread->repeats = 0;
  } else if (++thread->repeats > kSpinRepeats) {
    wait_until([=] { return value_at(address, bytes) != value; },
               [=] { return "a change at " + place_of(address); });
  }
}

}  // namespace

std::string place_of(const void* address) {
  std::string nearest;
  size_t least = SIZE_MAX;
  const auto consider = [&](Range range, const char* name) {
    const ptrdiff_t offset = static_cast<const uint8_t*>(address) - range.start;
    const size_t distance = offset < 0 ? -offset : std::max<ptrdiff_t>(0, offset - range.bytes);
    if (distance >= least) return;
    least = distance;
    nearest = text("byte %td of %s (%zu bytes)", offset, name, range.bytes);
  };
  if (thread) consider(dynamic_range(), "dynamic shared memory");
  consider(static_shared, "static shared memory");
  for (size_t i = 0; i < launch->region_count; ++i) {
    consider(launch->regions[i].range, launch->regions[i].name);
  }
  return nearest;
}

void check_global(const void* address, size_t bytes, bool is_write) {
  const char* verb = is_write ? "writes" : "reads";
  const Region* const end = launch->regions + launch->region_count;
  const auto holds = [&](const Region& r) { return r.range.holds(address, bytes); };
  // Slices of one matrix's columns share a range, so a write looks for a writable one first.
  const Region* region = std::find_if(
      launch->regions, end, [&](const Region& r) { return holds(r) && (r.writable || !is_write); });
  if (region == end) region = std::find_if(launch->regions, end, holds);
  if (region == end) {
    fail("%s %zu bytes out of bounds, at %s", verb, bytes, place_of(address).c_str());
  }
  if (is_write && !region->writable) fail("writes to an input, at %s", place_of(address).c_str());
  if (thread && !region->constant && !thread->block->previous_kernel_ended) {
    fail("%s %s before waiting for the previous kernel", verb, region->name);
  }
}

void check_shared(const void* address, size_t bytes, size_t alignment) {
  if (!is_shared(address, bytes)) {
    fail("uses %zu bytes of shared memory out of bounds, at %s", bytes, place_of(address).c_str());
  }
  if (reinterpret_cast<uintptr_t>(address) % alignment) {
    fail("uses %s, which is not aligned to %zu", place_of(address).c_str(), alignment);
  }
}

void check_from_host(const void* address, size_t bytes, bool is_write) {
  if (bytes) check_global(address, bytes, is_write);
}

// Checks an access by the instruction before `code`, and may let other threads run first.
void access(const void* address, size_t bytes, Touch::Kind kind, const void* code) {
  if (!thread) return;
  const bool is_write = kind != Touch::kRead;
  settle_store(address, is_write ? 0 : bytes);
  if (is_built_in(address)) return;
  if (thread->stack.holds(address, bytes) || launch->parameters.holds(address, bytes)) return;
  if (!is_shared(address, bytes) && !library.holds(address, bytes)) {
    if (launch->cluster > 1 && Range{extern_shared, kMostSharedBytes}.holds(address, bytes)) {
      unsupported("extern __shared__ in a cluster; ptx::dynamic_shared() works there");
    }
    check_global(address, bytes, is_write);
  }
  notice_spin(address, bytes);
  maybe_switch_thread();
  if (is_shared(address, bytes)) note_shared_access(address, bytes, kind, code);
}

void access_atomically(const void* address, size_t bytes, const void* code) {
  access(address, bytes, Touch::kAtomic, code);
}

}  // namespace executor

uint8_t* ptx::dynamic_shared() { return executor::thread->block->dynamic_shared; }

uint32_t ptx::shared_address(const void* pointer) {
  if (executor::static_shared.holds(pointer, 1)) {
    executor::unsupported("the address of static shared memory as a number");
  }
  executor::check_shared(pointer, 0, 1);
  return static_cast<const uint8_t*>(pointer) - dynamic_shared();
}

extern "C" {

#define ACCESS(AT, BYTES, KIND) \
  executor::access(AT, BYTES, executor::Touch::KIND, __builtin_return_address(0))
#define HOOKS(BYTES)                                              \
  void __tsan_read##BYTES(void* at) { ACCESS(at, BYTES, kRead); } \
  void __tsan_write##BYTES(void* at) { ACCESS(at, BYTES, kWrite); }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
void __tsan_read_range(void* at, size_t bytes) { ACCESS(at, bytes, kRead); }
void __tsan_write_range(void* at, size_t bytes) { ACCESS(at, bytes, kWrite); }
void __tsan_vptr_update(void*, void*) {}
uint8_t __tsan_atomic8_load(const uint8_t* at, int) { return *at; }  // Guards a static variable.
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}

void __ubsan_handle_type_mismatch_v1(void*, void* at) {
  executor::fail("makes a misaligned access at %s", executor::place_of(at).c_str());
}

// The linker sends a kernel's calls of these two here, since g++ does not instrument them.
void* __wrap_memcpy(void* to, const void* from, size_t bytes) {
  ACCESS(from, bytes, kRead);
  ACCESS(to, bytes, kWrite);
  return memcpy(to, from, bytes);
}

void* __wrap_memset(void* to, int value, size_t bytes) {
  ACCESS(to, bytes, kWrite);
  return memset(to, value, bytes);
}
}
