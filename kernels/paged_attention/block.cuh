// A block of the single launch, which is cut evenly on the card: see line.cuh. Each warp streams
// its own units through its own stages by TMA, so warps meet only where a task ends. They then
// merge their sums in shared memory. Blocks that share a task each draw a ticket as they start
// their last step of it. The last one merges all their sums through the workspace, and so waits
// only for blocks that are nearly done.
#pragma once
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/mbarrier.cuh>
#include <ptx/warp.cuh>
#include <timeline.cuh>

#include "line.cuh"
#include "workspace.cuh"

constexpr int kMostThreads = 256;

// single_launch.py mirrors these.
struct Config {
  Line line;
  Divisor head_tiles;  // The tiles of rows of one key head.
  Divisor task_tiles;  // The tiles of a block in one task. Its warps take them in turn.
  Divisor team;        // The blocks that work on one piece side by side, each on its own tiles.
  Divisor sequences;
  int warps;   // That work on units. Where there is room, the block has one more, to prefetch.
  int rows;    // The most in a tile.
  int stages;  // The depth of each warp's ring.
  int release_steps;  // The next kernel may start so many steps before the last load.
  int reads_early;    // The lengths, the table and old tokens, before the previous kernel ends.
  int evict_first;
  int prefetch_tokens;                     // For each block. It divides a page.
  int page_rows, head_rows, head_columns;  // From one page or head to the next, in the maps.
  uint4* records;                          // Zero between launches.
  // Arrival counters for merging partial sums, two for each block. A group of blocks counts in one
  // of its first block's, and a whole task in the other of its first block's.
  uint32_t* counters;
};

struct Maps {
  ptx::TensorMap k, v;
};

// The hooks through which a kernel can fuse other work into attention. These do nothing more than
// plain attention needs. decoder_layer/attention.cu derives from them.
struct NothingFused {
  // Whether the kernel writes the new tokens to the cache. Otherwise the previous kernel may.
  static constexpr bool kAddsNewTokens = false;

  // Runs before the wait for the previous kernel.
  template <int D>
  __device__ void prefetch(const Problem&, const Cursor&) const {}
  // What a warp loads together with q, for add_new_tokens(), which exists if kAddsNewTokens is set.
  template <int D>
  __device__ int load_new_token(const Problem&, RowTile, int query) const {
    return 0;
  }
  // May change a lane's words of one row of q, whose token is at `position`.
  template <int D>
  __device__ void prepare_q(uint32_t (&)[D / 16][2], int position) const {}
  // All lanes that have columns of the row call this together.
  template <int D>
  __device__ void store(const Problem& p, RowTile tile, int row, int column, float4 result) const {
    tile.store(p, row, column, result);
  }
};

template <int D, int Eights, typename Fused>
struct Block {
  using U = Unit<D>;
  const Problem& p;
  const Config& c;
  const Maps& maps;
  const Fused& fused;
  const int warp = ptx::warp_index(), warps = c.warps;
  const int split = c.task_tiles.divide(warp), tile_in_task = warp - split * c.task_tiles.value;
  const int piece_index = c.team.divide(blockIdx.x),
            member = blockIdx.x - piece_index * c.team.value;

  // Shared memory holds the stages, each warp's `ends`, the barriers and three flags.
  __device__ uint8_t* stage_of(int owner, int stage) const {
    return ptx::dynamic_shared() + (owner * c.stages + stage) * U::kBytes;
  }
  __device__ float2* ends_of(int owner) const {
    return reinterpret_cast<float2*>(stage_of(warps, 0)) + owner * kTileRows;
  }
  __device__ uint64_t* barrier_of(int owner, int stage) const {
    return reinterpret_cast<uint64_t*>(ends_of(warps)) + owner * c.stages + stage;
  }

  __device__ RowTile tile_of(const Cursor& at) const {
    const int tile = (at.task * c.team.value + member) * c.task_tiles.value + tile_in_task;
    const int head = c.head_tiles.divide(tile);
    return {at.sequence, head, (tile - head * c.head_tiles.value) * kTileRows};
  }
  __device__ int token_of(const Cursor& at) const { return at.token(c.line) + split * U::kTokens; }
  __device__ bool has_new_tokens(const Cursor& at) const {
    return token_of(at) + U::kTokens > at.length - p.queries;
  }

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
      // An invalid page gets rows outside the tensor map, which TMA fills with zeros.
      const int row = slot.page < 0
                          ? -U::kPartTokens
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

  // A block has a record for the task that it takes over, one for the task that it starts, and one
  // for the group that it is the first of.
  enum Record { kTakesOver, kStarts, kOfGroup, kRecords };
  __device__ int record_of(int piece, Record which, int row) const {
    const int tile = (kRecords * (piece * c.team.value + member) + which) * c.task_tiles.value;
    return (tile + tile_in_task) * c.rows + row;
  }

  // Thread 0 calls this. The last of `count` blocks gets `count - 1`.
  __device__ int draw(int first_piece, bool among_groups, int count) const {
    uint32_t* const counter = c.counters + 2 * (first_piece * c.team.value + member) + among_groups;
    return ptx::draw_ticket_relaxed(counter, count - 1);
  }

  // Thread 0's `value`, after a barrier. Each `place` serves once in a merge.
  __device__ bool shared_by_first(bool value, int place) const {
    int* const flag = reinterpret_cast<int*>(barrier_of(warps, 0)) + place;
    if (threadIdx.x == 0) *flag = value;
    __syncthreads();
    return *flag;
  }

  // The block has done its last step of a task. Each warp has set its sums aside in `stage`.
  __device__ void merge(Group group, int ticket, bool goes_on, RowTile tile, int stage,
                        float v_scale) const {
    const Records<D> records{c.records};
    const auto own_record = [&](int piece, int row) {
      return record_of(piece, piece == group.first_of_task ? kStarts : kTakesOver, row);
    };
    const auto store = [&](const Partial& all, int row, int column) {
      fused.template store<D>(p, tile, row, column, all.result(v_scale));
    };
    bool merges = shared_by_first(ticket == group.count - 1, 0);
    for_each_quad(tile, [&](int row, int column) {
      Partial all;
#pragma unroll 4
      for (int other = tile_in_task; other < warps; other += c.task_tiles.value) {
        const auto* room = reinterpret_cast<const float*>(stage_of(other, stage));
        all.add(Softmax<D, Eights>::partial(room, ends_of(other), row, column));
      }
      if (group.count == 1) return store(all, row, column);
      records.store(own_record(piece_index, row), column, all);
    });
    if (goes_on) ptx::fence_before_stores();  // TMA will overwrite the sums.
    if (goes_on && !merges) __syncthreads();

    const int apart = record_of(1, kStarts, 0) - record_of(0, kStarts, 0);
#pragma unroll 1
    for (bool among_groups = false; merges; among_groups = true) {
      const bool is_final = among_groups || group.groups == 1;
      const auto parts_of = [&](int row) -> typename Records<D>::Parts {
        if (!among_groups)
          return {group.count, own_record(group.first, row), own_record(group.first + 1, row),
                  apart};
        const int first = record_of(group.first_of_task, kOfGroup, row);
        return {group.groups, first, first + Group::kSize * apart, Group::kSize * apart};
      };
      ticket = !is_final && threadIdx.x == 0 ? draw(group.first_of_task, true, group.groups) : -1;
      for_each_quad(tile, [&](int row, int column) {
        const Partial all = records.merged(parts_of(row), column);
        if (is_final) return store(all, row, column);
        records.store(record_of(group.first, kOfGroup, row), column, all);
      });
      merges = shared_by_first(ticket == group.groups - 1, 1 + among_groups);
      for_each_quad(tile, [&](int row, int column) { records.clear(parts_of(row), column); });
    }
  }

  __device__ void run() const {
    timeline::Track track("attention");
    track.mark("cut");
    if (!c.reads_early) ptx::wait_for_previous_kernel();
    const FirstLengths lengths(p);
    if (warp == blockDim.x / 32 - 1) prefetch();
    if (warp == warps) return;
    set_up();
    const Piece piece(p, c.line, piece_index, lengths);
    Cursor ahead = piece.cursor, at = piece.cursor;
    if (at.place >= piece.end) return;
    track.mark("first loads");
    const auto fill = [&](int stage) {
      if (ahead.place < piece.end) load(ahead, stage), ahead.advance(p, c.line, piece.gap);
    };
#pragma unroll 1
    for (int stage = 0; stage < c.stages; ++stage) {
      // Unless this kernel writes the new tokens, the previous one may still be writing them.
      if (!Fused::kAddsNewTokens && has_new_tokens(ahead)) ptx::wait_for_previous_kernel();
      fill(stage);
    }
    fused.template prefetch<D>(p, at);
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
      track.mark("load q");
      const RowTile tile = tile_of(at);
      const auto first_new = fused.template load_new_token<D>(p, tile, 0);
      Softmax<D, Eights> softmax;
      softmax.start(p, tile, at.length, [&](auto& words, int position) {
        fused.template prepare_q<D>(words, position);
      });
      const Group group = piece.group_of(piece_index, at);
      int ticket = -1;
#pragma unroll 1
      for (;; next_step()) {
        if (ahead.place + c.release_steps >= piece.end) ptx::release_next_kernel();
        const bool ends_here = at.step + 1 == at.steps || at.place + 1 == piece.end;
        track.mark("wait for tokens");
        const auto wait = [&] { ptx::mbarrier_wait(barrier_of(warp, stage), parity); };
        if constexpr (Fused::kAddsNewTokens) {
          if (has_new_tokens(at))
            fused.template add_new_tokens<D>(p, tile, first_new, stage_of(warp, stage),
                                             token_of(at), wait);
        }
        wait();
        track.mark("multiply");
        if (ends_here && group.count > 1 && threadIdx.x == 0)
          ticket = draw(group.first, false, group.count);
        if (token_of(at) < at.length) softmax.add(p, stage_of(warp, stage), token_of(at));
        __syncwarp();
        if (ends_here) break;
        if (softmax.is_at_an_end(p, token_of(at))) ptx::fence_before_stores(), __syncwarp();
      }
      track.mark("merge");
      softmax.set_aside(reinterpret_cast<float*>(stage_of(warp, stage)), ends_of(warp));
      const bool goes_on = at.place - at.step + at.steps + piece.gap < piece.end;
      merge(group, ticket, goes_on, tile, stage, v_scale);
    }
  }
};
