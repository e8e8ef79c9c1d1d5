// Runs a launch: a few blocks at a time, their threads in a seeded order, until all have ended,
// one fails, or none can go on.
#include <link.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <ptx/dependent_launch.cuh>
#include <random>
#include <utility>

#include "machine.h"

namespace executor {

alignas(1024) uint8_t extern_shared[kMostSharedBytes];

namespace {

enum Outcome : int { kDone, kFailed, kUnsupported };  // As in device/cpu.py.

jmp_buf scheduler_context, launch_context;
std::string message;
std::mt19937_64 dice;
std::vector<Thread*> idle_threads;  // Fibers are reused, since making one costs system calls.
std::vector<std::unique_ptr<Block>> blocks;
int accesses_left;
constexpr size_t kMostThreads = 1 << 14;  // Each takes two of the memory maps that Linux allows.

[[noreturn]] void end_launch(Outcome outcome, std::string reason) {
  message = std::move(reason);
  _longjmp(launch_context, outcome);
}

uint3 unflatten(uint64_t rank, dim3 size) {
  return {unsigned(rank % size.x), unsigned(rank / size.x % size.y),
          unsigned(rank / size.x / size.y)};
}

std::string name_of(const Block& block) {
  return text("block (%u,%u,%u)", block.index.x, block.index.y, block.index.z);
}

void fiber_main() {
  while (true) {
    switch_thread();
    launch->entry(launch->arguments, launch->argument_count);
    if (!thread->wgmmas.empty()) fail("ended with a wgmma that it never waited for");
    if (!thread->stores.empty()) fail("ended with a store that it never waited for");
    if (std::any_of(thread->copies.begin(), thread->copies.end(),
                    [](auto& copy) { return bool(copy); }))
      fail("ended with a copy that it never waited for");
    thread->copies.clear();
    release();
    thread->ended = true;
    thread->block->alive--, alive_in_grid--;
    thread->block->cluster->missing_threads -= !thread->arrived_in_cluster;
    thread->block->warps[thread->rank / 32].alive &= ~(1u << thread->rank % 32);
  }
}

// ucontext starts a fiber. After that _longjmp switches, which needs no system call.
void add_idle_thread() {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) unsupported("more threads than this machine has memory for");
  mprotect(stack, 4096, PROT_NONE);
  thread = idle_threads.emplace_back(new Thread{});
  thread->stack = {static_cast<uint8_t*>(stack), kStackBytes};
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {stack, 0, kStackBytes};
  makecontext(&start, fiber_main, 0);
  if (!_setjmp(scheduler_context)) setcontext(&start);
}

void start_block(uint64_t rank, const std::shared_ptr<Cluster>& cluster) {
  Block& block = *blocks.emplace_back(new Block{});
  block.index = unflatten(rank, launch->grid);
  block.alive = launch->block.x * launch->block.y * launch->block.z;
  block.cluster = cluster, block.cluster_rank = cluster->blocks.size();
  cluster->blocks.push_back(&block);
  cluster->missing_threads += block.alive;
  block.warps.resize((block.alive + 31) / 32);
  for (Warp& warp : block.warps) warp.pace = dice() % 4 ? 1 : 8;
  block.static_shared.assign(static_shared.bytes, kPoison);
  block.dynamic_storage.assign(launch->shared_bytes + 1024, kPoison);
  block.dynamic_shared = block.dynamic_storage.data();
  block.dynamic_shared += -reinterpret_cast<uintptr_t>(block.dynamic_shared) % 1024;
  if (launch->extern_shared && launch->cluster == 1) block.dynamic_shared = extern_shared;
  alive_in_grid += block.alive;
  block.previous_kernel_ended = !launch->chained;
  for (int i = 0; i < block.alive; ++i) {
    if (idle_threads.empty()) add_idle_thread();
    Thread* t = block.threads.emplace_back(idle_threads.back());
    idle_threads.pop_back();
    t->block = &block, t->rank = i, t->ended = t->arrived_in_cluster = false,
    t->last_address = nullptr;
    block.warps[i / 32].alive |= 1u << i % 32;
  }
}

void retire_block(const Block& block) {
  for (const auto& [address, barrier] : block.mbarriers) {
    if (barrier.copies.empty()) continue;
    end_launch(kFailed, name_of(block) + " ended with a copy that it never waited for");
  }
  block.cluster->blocks[block.cluster_rank] = nullptr;
  idle_threads.insert(idle_threads.end(), block.threads.begin(), block.threads.end());
}

__attribute__((noinline)) void resume() {
  threadIdx = unflatten(thread->rank, launch->block), blockIdx = thread->block->index;
  if (!_setjmp(scheduler_context)) _longjmp(thread->context, 1);
}

// Offers each thread a turn. Slow warps sit out most rounds, so that others get far ahead of them.
bool run_round(Block& block, bool everyone) {
  auto* const shared = const_cast<uint8_t*>(static_shared.start);
  std::copy(block.static_shared.begin(), block.static_shared.end(), shared);
  const size_t swapped = block.dynamic_shared == extern_shared ? launch->shared_bytes : 0;
  std::copy_n(block.dynamic_storage.begin(), swapped, extern_shared);
  uint32_t resting = 0;
  for (size_t i = 0; i < block.warps.size() && !everyone; ++i) {
    resting |= uint32_t{dice() % block.warps[i].pace != 0} << i;
  }
  std::shuffle(block.threads.begin(), block.threads.end(), dice);
  bool moved = false;
  for (Thread* t : block.threads) {
    thread = t;
    if (t->ended || resting >> t->rank / 32 & 1 || (t->ready && !t->ready())) continue;
    t->ready = nullptr;
    accesses_left = 1 << dice() % 12;
    resume();
    moved = true;
  }
  std::copy_n(shared, static_shared.bytes, block.static_shared.begin());
  std::copy_n(extern_shared, swapped, block.dynamic_storage.begin());
  return moved;
}

std::string who_waits(Block& block) {
  std::sort(block.threads.begin(), block.threads.end(),
            [](Thread* a, Thread* b) { return a->rank < b->rank; });
  std::vector<std::string> waits;
  for (Thread* t : block.threads) waits.push_back((thread = t)->ended ? "" : t->waits_for());
  std::string report = "deadlock in " + name_of(block);
  for (size_t first = 0, last = 0; first < waits.size(); first = ++last) {
    while (last + 1 < waits.size() && waits[last + 1] == waits[first]) ++last;
    if (waits[first].empty()) continue;
    report += first == last ? text("; thread %zu waits for ", first)
                            : text("; threads %zu-%zu wait for ", first, last);
    report += waits[first];
  }
  return report;
}

// The previous kernel ends as late as it can: when the block has nothing else left to do.
bool step(Block& block) {
  if (run_round(block, false) || run_round(block, true)) return true;
  return !std::exchange(block.previous_kernel_ended, true);
}

void run_grid() {
  static std::vector<uint64_t> order;
  order.resize(uint64_t{launch->grid.x} * launch->grid.y * launch->grid.z / launch->cluster);
  if (launch->grid.x % launch->cluster)
    end_launch(kFailed, "the grid is no whole number of clusters");
  const dim3 size = blockDim = launch->block;
  gridDim = launch->grid, grid_meeting = {}, alive_in_grid = 0;
  size_t room = std::max(launch->resident_blocks, launch->cluster);
  if (launch->cooperative) {
    room = order.size() * launch->cluster;
    if (room * size.x * size.y * size.z > kMostThreads)
      unsupported("room for so large a cooperative grid");
  }
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), dice);
  while (!order.empty() || !blocks.empty()) {
    for (; !order.empty() && blocks.size() + launch->cluster <= room; order.pop_back()) {
      const auto cluster = std::make_shared<Cluster>();
      for (size_t i = 0; i < launch->cluster; ++i)
        start_block(order.back() * launch->cluster + i, cluster);
    }
    std::shuffle(blocks.begin(), blocks.end(), dice);
    bool moved = false;
    for (size_t i = blocks.size(); i-- > 0;) {
      moved |= step(*blocks[i]);
      if (blocks[i]->alive > 0) continue;
      retire_block(*blocks[i]);
      blocks.erase(blocks.begin() + i);
    }
    if (!moved) end_launch(kFailed, who_waits(*blocks[0]));
  }
}

int find_library(dl_phdr_info* info, size_t, void*) {
  Range image{reinterpret_cast<uint8_t*>(info->dlpi_addr)}, storage;
  for (const auto* h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; ++h) {
    if (h->p_type == PT_LOAD) image.bytes = std::max<size_t>(image.bytes, h->p_vaddr + h->p_memsz);
    if (h->p_type == PT_TLS) storage = {static_cast<uint8_t*>(info->dlpi_tls_data), h->p_memsz};
  }
  library = image, static_shared = storage;
  return image.holds(reinterpret_cast<void*>(launch->entry), 1);
}

std::string format_list(const char* format, va_list list) {
  char line[512];
  vsnprintf(line, sizeof line, format, list);
  return line;
}

}  // namespace

std::string text(const char* format, ...) {
  va_list list;
  va_start(list, format);
  std::string result = format_list(format, list);
  va_end(list);
  return result;
}

void fail(const char* format, ...) {
  va_list list;
  va_start(list, format);
  const std::string what = format_list(format, list);
  va_end(list);
  end_launch(kFailed,
             thread ? name_of(*thread->block) + text(" thread %d ", thread->rank) + what : what);
}

void refuse_arguments(const size_t* parameter_bytes, size_t parameters, const Argument* arguments,
                      size_t count) {
  std::string taken, given;
  for (size_t i = 0; i < parameters; ++i) taken += text(i ? ", %zu" : "%zu", parameter_bytes[i]);
  for (size_t i = 0; i < count; ++i) given += text(i ? ", %zu" : "%zu", arguments[i].bytes);
  end_launch(kFailed, "takes arguments of [" + taken + "] bytes, not [" + given + "]");
}

void unsupported(const char* what) { end_launch(kUnsupported, what); }

__attribute__((noinline)) void switch_thread() {
  settle_store();
  if (!_setjmp(thread->context)) _longjmp(scheduler_context, 1);
}

void maybe_switch_thread() {
  if (--accesses_left <= 0) switch_thread();
}

// Always gives up the turn, so that every wait is a place where other threads may overtake.
void wait_until(std::function<bool()> ready, std::function<std::string()> waits_for) {
  thread->ready = std::move(ready);
  thread->waits_for = std::move(waits_for);
  switch_thread();
}

void launch_from_host(void (*entry)(const Argument*, size_t), Argument closure, dim3 grid,
                      dim3 block, size_t shared_bytes) {
  if (thread) unsupported("launches from a kernel");
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  if (threads - 1 >= 1024 || !grid.x || grid.y - 1 >= 65535 || grid.z - 1 >= 65535 ||
      shared_bytes > kMostSharedBytes) {
    fail("launches a grid of (%u,%u,%u) with %zu threads and %zu bytes a block, which no card can",
         grid.x, grid.y, grid.z, threads, shared_bytes);
  }
  Launch child = *launch;
  child.entry = entry, child.arguments = static_cast<const Argument*>(closure.value);
  child.parameters = {static_cast<const uint8_t*>(closure.value), closure.bytes};
  child.grid = grid, child.block = block, child.shared_bytes = shared_bytes, child.cluster = 1;
  const Launch* const outer = std::exchange(launch, &child);
  run_grid();
  launch = outer, thread = nullptr;
}

int thread_rank() { return thread->rank; }
int lane_index() { return thread->rank % 32; }

extern "C" int executor_run(const Launch* description, const char** reason) {
  launch = description;
  dice.seed(launch->seed);
  forget_hazards();
  dl_iterate_phdr(find_library, nullptr);
  const int outcome = _setjmp(launch_context);
  if (outcome == kDone && launch->outcome) {
    reinterpret_cast<void (*)(const Argument*, void*)>(launch->entry)(launch->arguments,
                                                                      launch->outcome);
  } else if (outcome == kDone) {
    run_grid();
  }
  thread = nullptr;
  for (const auto& block : blocks) {  // After a failure, their fibers are stuck inside the kernel.
    for (Thread* t : block->threads) {
      munmap(const_cast<uint8_t*>(t->stack.start), kStackBytes);
      delete t;
    }
  }
  blocks.clear();
  *reason = message.c_str();
  return outcome;
}

}  // namespace executor

void ptx::wait_for_previous_kernel() {
  using namespace executor;
  wait_until([] { return thread->block->previous_kernel_ended; },
             [] { return "the previous kernel"; });
}
