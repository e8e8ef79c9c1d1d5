// Stream-K over lengths that only the card knows. A task is one sequence and a few tiles of rows,
// and a step gives each warp of a block one unit of it. The steps of all tasks are laid end to end,
// and that line is cut into equal pieces, one for each block. Every warp works the cut out for
// itself.
#pragma once
#include "problem.cuh"

// single_launch.py mirrors this.
struct Line {
  Divisor step_tokens, blocks;
  int tasks;           // For each sequence.
  int unit_tokens;     // A power of two.
  float merging_cost;  // The bytes of a block's partial sums, over those of a step.
};

// A place on the line.
struct Cursor {
  int sequence, task, step;
  int steps, length, first_token;  // Of the sequence.

  // A sequence with no tokens has one step, in which its rows of y become zero.
  __device__ void enter(const Problem& p, const Line& line, int index) {
    sequence = index, length = index < p.sequences ? p.length(index) : 0;
    first_token = p.first_seen(p.end_seen(length, 0)) & -line.unit_tokens;
    steps = line.step_tokens.divide(max(0, length - first_token - 1)) + 1;
  }

  __device__ void advance(const Problem& p, const Line& line) {
    if (++step < steps) return;
    step = 0;
    if (++task < line.tasks) return;
    task = 0;
    enter(p, line, sequence + 1);
  }

  __device__ int token(const Line& line) const {
    return first_token + step * line.step_tokens.value;
  }
};

// A block's part of the line. A whole warp makes it.
struct Piece {
  int size, start, end;  // `size` is that of all pieces but the last.
  Cursor cursor;         // At the start.

  __device__ static int steps_of(const Problem& p, const Line& line, int sequence) {
    Cursor its;
    its.enter(p, line, sequence);
    return sequence < p.sequences ? its.steps : 0;
  }

  // For a choice of size, where being one off on huge numbers does no harm.
  __device__ static int about(int total, int parts) { return __fdividef(total + 0.5f, parts); }

  // Sharing a task costs a merge through memory. So pieces grow a little where they then end with
  // tasks, and a long task is not cut so finely that its merge would take longer than its steps.
  __device__ static int size_for(const Line& line, int total, int longest, bool are_equal) {
    const int even = line.blocks.divide(total - 1) + 1;
    const int least = max(even, static_cast<int>(sqrtf(longest * line.merging_cost) + 0.5f));
    if (!are_equal) return least;
    const int whole = about(least + longest - 1, longest) * longest;
    if (whole <= least + least / 4 + 2) return max(least, whole);
    const int parts = max(1, about(longest, least)), part = about(longest + parts - 1, parts);
    return part * parts == longest && part <= least + least / 4 ? max(least, part) : least;
  }

  __device__ Piece(const Problem& p, const Line& line) {
    const int lane = threadIdx.x % 32, of_first = steps_of(p, line, lane);
    int sum = of_first, longest = of_first;
    for (int sequence = lane + 32; sequence < p.sequences; sequence += 32) {
      const int steps = steps_of(p, line, sequence);
      sum += steps, longest = max(longest, steps);
    }
    sum = __reduce_add_sync(~0u, sum), longest = __reduce_max_sync(~0u, longest);
    const int total = sum * line.tasks;
    size = size_for(line, total, longest, sum == longest * p.sequences);
    start = min(static_cast<int64_t>(blockIdx.x) * size, static_cast<int64_t>(total));
    end = min(start + size, total);
    if (start == end) return;

    for (int first = 0, before = 0;; first += 32) {
      const int mine = line.tasks * (first ? steps_of(p, line, first + lane) : of_first);
      int through = mine;
#pragma unroll
      for (int by = 1; by < 32; by *= 2) {
        const int earlier = __shfl_up_sync(~0u, through, by);
        through += lane >= by ? earlier : 0;
      }
      through += before;
      if (const uint32_t beyond = __ballot_sync(~0u, through > start)) {
        const int holder = __ffs(beyond) - 1;
        const uint32_t within = start - __shfl_sync(~0u, through - mine, holder);
        cursor.enter(p, line, first + holder);
        cursor.task = within / cursor.steps, cursor.step = within % cursor.steps;
        return;
      }
      before = __shfl_sync(~0u, through, 31);
    }
  }
};
