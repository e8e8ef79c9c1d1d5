// One launch, cut evenly on the card: see line.cuh. Each warp streams its own units through its own
// stages, so warps meet only where a task ends. They then merge their sums in shared memory. Blocks
// that share a task merge through the workspace, by tickets, as the GEMMs' Stream-K does.
// Limit: memory bandwidth; for a small cache, the waits for the lengths, the table and the merge.
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/mbarrier.cuh>
#include <ptx/warp.cuh>

#include "line.cuh"
#include "workspace.cuh"

enum class Copies { tma, cp_async };
constexpr bool kUsesTma = Copies::COPIES == Copies::tma;

// single_launch.py mirrors these.
struct Config {
  Line line;
  Divisor head_tiles;  // The tiles of rows of one key head.
  Divisor task_tiles;  // The tiles of a task. A block's warps take them in turn.
  int rows;            // The most in a tile.
  int stages;          // Of each warp.
  int release_steps;   // The next kernel may start so many steps before the last load.
  int reads_early;     // The lengths, the table and old tokens, before the previous kernel ends.
  int evict_first;
  int page_rows, head_rows, head_columns;  // From one page or head to the next, in the maps.
  float4* records;
  uint32_t* counters;  // One for each block, for the task that goes on past its piece.
};

struct Maps {
  ptx::TensorMap k, v;
};

template <int D, int Eights>
struct Block {
  using U = Unit<D>;
  const Problem& p;
  const Config& c;
  const Maps& maps;
  const int warp = ptx::warp_index(), warps = blockDim.x / 32;
  const int split = c.task_tiles.divide(warp), tile_in_task = warp - split * c.task_tiles.value;

  // Shared memory holds the stages, each warp's `ends`, the barriers and a ticket.
  __device__ uint8_t* stage_of(int of_warp, int stage) const {
    return ptx::dynamic_shared() + (of_warp * c.stages + stage) * U::kBytes;
  }
  __device__ float2* ends_of(int of_warp) const {
    return reinterpret_cast<float2*>(stage_of(warps, 0)) + of_warp * kTileRows;
  }
  __device__ uint64_t* barrier_of(int of_warp, int stage) const {
    return reinterpret_cast<uint64_t*>(ends_of(warps)) + of_warp * c.stages + stage;
  }

  __device__ RowTile tile_of(const Cursor& at, int in_task) const {
    const int tile = at.task * c.task_tiles.value + in_task, head = c.head_tiles.divide(tile);
    return {at.sequence, head, (tile - head * c.head_tiles.value) * kTileRows};
  }
  __device__ int token_of(const Cursor& at) const { return at.token(c.line) + split * U::kTokens; }

  __device__ void set_up() const {
    const int64_t line = 32 * (static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x);
    if (line < static_cast<int64_t>(p.sequences) * p.table_width)
      ptx::prefetch_l2(p.page_table + line);
    if (kUsesTma && ptx::elect_one()) {
      if (warp == 0) ptx::prefetch_map(maps.k), ptx::prefetch_map(maps.v);
#pragma unroll 1
      for (int stage = 0; stage < c.stages; ++stage) ptx::mbarrier_init(barrier_of(warp, stage), 1);
      ptx::fence_mbarrier_init();
    }
    __syncwarp();
  }

  __device__ void load(const Cursor& at, int stage) const {
    const U unit(p, at.sequence, tile_of(at, tile_in_task).key_head, token_of(at), at.length);
    const uint64_t policy = ptx::l2_policy(c.evict_first);
    if (!kUsesTma) return unit.copy_async(p, stage_of(warp, stage), policy);
    if (!ptx::elect_one()) return;
    uint64_t* const barrier = barrier_of(warp, stage);
    ptx::mbarrier_arrive_expecting(barrier, U::kBytes);
#pragma unroll
    for (int i = 0; i < 2 * U::kParts; ++i) {
      const Slot slot = unit.parts[i % U::kParts];
      const int row = slot.page < 0
                          ? -U::kPartTokens  // Outside the map, which gives zeros.
                          : slot.page * c.page_rows + unit.key_head * c.head_rows + slot.token;
#pragma unroll
      for (int left = 0; left < U::kRowBytes; left += U::kBoxBytes) {
        ptx::load_box(stage_of(warp, stage) + i * U::kPartBytes + left * U::kPartTokens,
                      i < U::kParts ? maps.k : maps.v,
                      unit.key_head * c.head_columns + left / sizeof(Cached), row, barrier, policy);
      }
    }
  }

  __device__ void wait_for(int stage, uint32_t parity) const {
    if (kUsesTma) return ptx::mbarrier_wait(barrier_of(warp, stage), parity);
    if (c.stages == 1) ptx::wait_for_copies<0>();
    if (c.stages == 2) ptx::wait_for_copies<1>();
    if (c.stages == 3) ptx::wait_for_copies<2>();
    if (c.stages >= 4) ptx::wait_for_copies<3>();
    __syncwarp();
  }

  // Calls visit(tile in the task, its rows, row, column) for this thread's share of a task's sums.
  template <typename Visit>
  __device__ void for_each_quad(const Cursor& at, Visit visit) const {
    const RowTile tile = tile_of(at, tile_in_task);
    const int stride = 4 * 32 * c.task_tiles.divide(warps);
    for (int i = 4 * (32 * split + threadIdx.x % 32); i < tile.rows(p) * D; i += stride) {
      visit(tile, i / D, i % D);
    }
  }

  // The block has done its last step of the task `at`, which starts at `task_start` on the line.
  // Each warp has set its sums aside in `stage`.
  __device__ void merge(const Piece& piece, const Cursor& at, int task_start, int stage,
                        float v_scale) const {
    const bool starts_here = task_start >= piece.start;
    const bool is_whole = starts_here && task_start + at.steps <= piece.end;
    const Records<D> records{c.records};
    // A block has a set of records for the task that it takes over, and one for that which it
    // starts.
    const auto record_of = [&](int block, bool starts, int row) {
      return static_cast<int64_t>((2 * block + starts) * c.task_tiles.value + tile_in_task) *
                 c.rows +
             row;
    };
    __syncthreads();
    for_each_quad(at, [&](RowTile tile, int row, int column) {
      Partial all;
#pragma unroll 4
      for (int other = tile_in_task; other < warps; other += c.task_tiles.value) {
        const auto* room = reinterpret_cast<const float*>(stage_of(other, stage));
        all.add(Softmax<D, Eights>::partial(room, ends_of(other), row, column));
      }
      if (is_whole) return all.store(p, tile, row, column, v_scale);
      records.store(record_of(blockIdx.x, starts_here, row), column, all);
    });
    const bool is_last = task_start + at.steps >= piece.end;
    if (is_whole && is_last) return;
    if (kUsesTma && !is_last) ptx::fence_before_stores();  // TMA will overwrite the sums.
    __syncthreads();
    if (is_whole) return;

    const int first = quotient(task_start, piece.size);
    const int others = quotient(task_start + at.steps - 1, piece.size) - first;
    auto* const ticket = reinterpret_cast<int*>(barrier_of(warps, 0));
    if (threadIdx.x == 0) *ticket = ptx::draw_ticket(c.counters + first, others);
    __syncthreads();
    if (*ticket != others) return;
    for_each_quad(at, [&](RowTile tile, int row, int column) {
      const auto of_block = [&](int i) { return record_of(first + i, i == 0, row); };
      records.merged(others + 1, column, of_block).store(p, tile, row, column, v_scale);
    });
  }

  __device__ void run() const {
    if (!c.reads_early) ptx::wait_for_previous_kernel();
    const int lanes_length = p.lengths[min(static_cast<int>(threadIdx.x % 32), p.sequences - 1)];
    set_up();
    const Piece piece(p, c.line, lanes_length);
    if (piece.start == piece.end) return;
    Cursor ahead = piece.cursor, at = piece.cursor;
    int to_load = piece.end - piece.start;
    const auto fill = [&](int stage) {
      if (to_load-- > 0) load(ahead, stage), ahead.advance(p, c.line);
      if (!kUsesTma) ptx::commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < c.stages; ++stage) {
      // The previous kernel may be writing the new tokens.
      if (token_of(ahead) + U::kTokens > ahead.length - p.queries) ptx::wait_for_previous_kernel();
      fill(stage);
    }
    ptx::wait_for_previous_kernel();

    const float v_scale = p.value_scale();
    Softmax<D, Eights> softmax;
    int stage = 0;
    uint32_t parity = 0;
#pragma unroll 1
    for (int place = piece.start; place < piece.end; ++place, at.advance(p, c.line)) {
      if (to_load <= c.release_steps) ptx::release_next_kernel();
      if (place == piece.start || at.step == 0)
        softmax.start(p, tile_of(at, tile_in_task), at.length);
      wait_for(stage, parity);
      if (token_of(at) < at.length) softmax.add(p, stage_of(warp, stage), token_of(at));
      if (kUsesTma && to_load > 0 && softmax.is_at_an_end(p, token_of(at)))
        ptx::fence_before_stores();
      __syncwarp();
      if (at.step + 1 == at.steps || place + 1 == piece.end) {
        auto* const room = reinterpret_cast<float*>(stage_of(warp, stage));
        softmax.set_aside(room, ends_of(warp));
        merge(piece, at, place - at.step, stage, v_scale);
      }
      fill(stage);
      if (++stage == c.stages) stage = 0, parity ^= 1;
    }
  }
};

#define DEFINE_KERNEL(D, EIGHTS)                                              \
  extern "C" __global__ void __launch_bounds__(256, D* EIGHTS <= 128 ? 2 : 1) \
      single_launch_##D##_##EIGHTS(const __grid_constant__ Problem p,         \
                                   const __grid_constant__ Config config,     \
                                   const __grid_constant__ Maps maps) {       \
    Block<D, EIGHTS>{p, config, maps}.run();                                  \
  }
FOR_EACH_FORM(DEFINE_KERNEL)
