// One launch, cut evenly on the card: see line.cuh. Each warp streams its own units through its own
// stages by TMA, so warps meet only where a task ends. They then merge their sums in shared memory.
// Blocks that share a task each draw a ticket as they start their last step of it. The last one
// merges all their sums through the workspace, and so waits only for blocks that are nearly done.
// Limit: memory bandwidth; for a small cache, the waits for the lengths, the table and the merge.
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/mbarrier.cuh>
#include <ptx/warp.cuh>

#include "line.cuh"
#include "workspace.cuh"

// single_launch.py mirrors these.
struct Config {
  Line line;
  Divisor head_tiles;  // The tiles of rows of one key head.
  Divisor task_tiles;  // The tiles of a block in one task. Its warps take them in turn.
  Divisor team;        // The blocks that work on one piece side by side, each on its own tiles.
  Divisor sequences;
  int warps;   // That work on units. Where there is room, the block has one more, to prefetch.
  int rows;    // The most in a tile.
  int stages;  // Of each warp.
  int release_steps;  // The next kernel may start so many steps before the last load.
  int reads_early;    // The lengths, the table and old tokens, before the previous kernel ends.
  int evict_first;
  int prefetch_tokens;                     // For each block. It divides a page.
  int page_rows, head_rows, head_columns;  // From one page or head to the next, in the maps.
  uint4* records;                          // Zero between launches.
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
  const int warp = ptx::warp_index(), warps = c.warps;
  const int split = c.task_tiles.divide(warp), tile_in_task = warp - split * c.task_tiles.value;
  const int piece_index = c.team.divide(blockIdx.x),
            member = blockIdx.x - piece_index * c.team.value;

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

  __device__ RowTile tile_of(const Cursor& at) const {
    const int tile = (at.task * c.team.value + member) * c.task_tiles.value + tile_in_task;
    const int head = c.head_tiles.divide(tile);
    return {at.sequence, head, (tile - head * c.head_tiles.value) * kTileRows};
  }
  __device__ int token_of(const Cursor& at) const { return at.token(c.line) + split * U::kTokens; }

  // Working out the cut takes about a microsecond, in which memory would idle. So each block first
  // brings a few tokens of some sequence into L2, for whichever blocks will read them.
  __device__ void prefetch() const {
    const int turn = c.sequences.divide(blockIdx.x), sequence = blockIdx.x - turn * p.sequences;
    const int token = turn * c.prefetch_tokens;
    if (!c.prefetch_tokens || token >= p.table_width * p.page.value) return;
    const int length = p.length(sequence);
    const Slot slot = p.slot_of(sequence, token);
    if (slot.page < 0 || token >= length || length > p.window) return;
    const int token_size = p.group.divide(p.heads) * D;
    const int64_t offset = slot.page * p.page_stride + slot.token * token_size;
    const int bytes = c.prefetch_tokens * token_size * sizeof(Cached);
    const uint64_t policy = ptx::l2_policy(c.evict_first);
    if (!ptx::elect_one()) return;
    ptx::prefetch_l2(p.k + offset, bytes, policy);
    ptx::prefetch_l2(p.v + offset, bytes, policy);
  }

  __device__ void set_up() const {
    if (ptx::elect_one()) {
      if (warp == 0) ptx::prefetch_map(maps.k), ptx::prefetch_map(maps.v);
#pragma unroll 1
      for (int stage = 0; stage < c.stages; ++stage) ptx::mbarrier_init(barrier_of(warp, stage), 1);
      ptx::fence_mbarrier_init();
    }
    __syncwarp();
  }

  __device__ void load(const Cursor& at, int stage) const {
    const U unit(p, at.sequence, tile_of(at).key_head, token_of(at), at.length);
    const uint64_t policy = ptx::l2_policy(c.evict_first);
    if (!ptx::elect_one()) return;
    uint64_t* const barrier = barrier_of(warp, stage);
    const bool has_tokens = token_of(at) < at.length;
    ptx::mbarrier_arrive_expecting(barrier, has_tokens ? U::kBytes : 0);
    if (!has_tokens) return;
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

  // Calls visit(row, column) for this thread's share of its warp's tile.
  template <typename Visit>
  __device__ void for_each_quad(RowTile tile, Visit visit) const {
    const uint32_t stride = 4 * 32 * c.task_tiles.divide(warps), end = tile.rows(p) * D;
#pragma unroll 1
    for (uint32_t i = 4 * (32 * split + threadIdx.x % 32); i < end; i += stride)
      visit(i / D, i % D);
  }

  // The pieces that share a task.
  struct Sharers {
    int first, others;
  };
  __device__ static Sharers sharers_of(const Piece& piece, const Cursor& at) {
    const int start = at.place - at.step, end = start + at.steps;
    if (start >= piece.start && end <= piece.end) return {0, 0};
    const int first = quotient(start, piece.size);
    return {first, quotient(end - 1, piece.size) - first};
  }

  // The block has done its last step of a task, `at`. Each warp has set its sums aside in `stage`.
  // Thread 0 has the block's ticket.
  __device__ void merge(const Piece& piece, const Cursor& at, RowTile tile, int stage,
                        float v_scale, Sharers sharers, int ticket) const {
    const int first = sharers.first, others = sharers.others;
    const bool is_last = at.place - at.step + at.steps + piece.gap >= piece.end;
    const Records<D> records{c.records};
    // A block has records for the task that it takes over, and then for the one that it starts.
    const int of_a_block = c.task_tiles.value * c.rows;
    const auto record_of = [&](int of_piece, bool starts, int row) {
      return (2 * (of_piece * c.team.value + member) + starts) * of_a_block +
             tile_in_task * c.rows + row;
    };
    auto* const shared_ticket = reinterpret_cast<int*>(barrier_of(warps, 0));
    if (threadIdx.x == 0) *shared_ticket = ticket;
    __syncthreads();
    const bool merges = others && *shared_ticket == others;
    for_each_quad(tile, [&](int row, int column) {
      Partial all;
#pragma unroll 4
      for (int other = tile_in_task; other < warps; other += c.task_tiles.value) {
        const auto* room = reinterpret_cast<const float*>(stage_of(other, stage));
        all.add(Softmax<D, Eights>::partial(room, ends_of(other), row, column));
      }
      if (!others) return all.store(p, tile, row, column, v_scale);
      records.store(record_of(piece_index, piece_index == first, row), column, all);
    });
    const auto parts_of = [&](int row) -> typename Records<D>::Parts {
      return {others + 1, record_of(first, true, row), record_of(first + 1, false, row),
              2 * c.team.value * of_a_block};
    };
    if (merges) {
      for_each_quad(tile, [&](int row, int column) {
        records.merged(parts_of(row), column).store(p, tile, row, column, v_scale);
      });
    }
    if (is_last && !merges) return;
    if (!is_last) ptx::fence_before_stores();  // TMA will overwrite the sums.
    __syncthreads();
    if (merges)
      for_each_quad(tile, [&](int row, int column) { records.clear(parts_of(row), column); });
  }

  __device__ void run() const {
    if (!c.reads_early) ptx::wait_for_previous_kernel();
    const int lanes_length = p.lengths[min(static_cast<int>(threadIdx.x % 32), p.sequences - 1)];
    if (warp == blockDim.x / 32 - 1) prefetch();
    if (warp == warps) return;
    set_up();
    const Piece piece(p, c.line, piece_index, lanes_length);
    Cursor ahead = piece.cursor, at = piece.cursor;
    if (at.place >= piece.end) return;
    const auto fill = [&](int stage) {
      if (ahead.place < piece.end) load(ahead, stage), ahead.advance(p, c.line, piece.gap);
    };
#pragma unroll 1
    for (int stage = 0; stage < c.stages; ++stage) {
      // The previous kernel may be writing the new tokens.
      if (token_of(ahead) + U::kTokens > ahead.length - p.queries) ptx::wait_for_previous_kernel();
      fill(stage);
    }
    ptx::wait_for_previous_kernel();

    const float v_scale = p.value_scale();
    int stage = 0;
    uint32_t parity = 0;
    const auto next_step = [&] {
      fill(stage);
      if (++stage == c.stages) stage = 0, parity ^= 1;
      at.advance(p, c.line, piece.gap);
    };
#pragma unroll 1
    for (; at.place < piece.end; next_step()) {
      const RowTile tile = tile_of(at);
      Softmax<D, Eights> softmax;
      softmax.start(p, tile, at.length);
      const Sharers sharers = sharers_of(piece, at);
      int ticket = 0;
#pragma unroll 1
      for (;; next_step()) {
        if (ahead.place + c.release_steps >= piece.end) ptx::release_next_kernel();
        const bool ends_here = at.step + 1 == at.steps || at.place + 1 == piece.end;
        ptx::mbarrier_wait(barrier_of(warp, stage), parity);
        if (ends_here && sharers.others && threadIdx.x == 0) {
          ticket = ptx::draw_ticket_relaxed(c.counters + sharers.first * c.team.value + member,
                                            sharers.others);
        }
        if (token_of(at) < at.length) softmax.add(p, stage_of(warp, stage), token_of(at));
        __syncwarp();
        if (ends_here) break;
        if (softmax.is_at_an_end(p, token_of(at))) ptx::fence_before_stores(), __syncwarp();
      }
      softmax.set_aside(reinterpret_cast<float*>(stage_of(warp, stage)), ends_of(warp));
      merge(piece, at, tile, stage, v_scale, sharers, ticket);
    }
  }
};

// The compiler takes all the registers that these bounds allow. With a small form, room for 384
// threads leaves a third of them to the kernels before and after.
#define DEFINE_KERNEL(D, EIGHTS)                                             \
  extern "C" __global__ void __launch_bounds__(D* EIGHTS <= 128 ? 384 : 256) \
      single_launch_##D##_##EIGHTS(const __grid_constant__ Problem p,        \
                                   const __grid_constant__ Config config,    \
                                   const __grid_constant__ Maps maps) {      \
    Block<D, EIGHTS>{p, config, maps}.run();                                 \
  }
FOR_EACH_FORM(DEFINE_KERNEL)
