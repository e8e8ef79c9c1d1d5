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

// A division in few instructions, which is exact where the quotient is below 2^21.
__device__ inline int quotient(int dividend, int divisor) {
  const int nearly = __fdividef(dividend, divisor), rest = dividend - nearly * divisor;
  return nearly + (rest >= divisor) - (rest < 0);
}

// A place on the line.
struct Cursor {
  int sequence, task, step;
  int steps, length, first_token;  // Of the sequence.

  // A sequence with no tokens has one step, in which its rows of y become zero.
  __device__ void measure(const Problem& p, const Line& line, int given_length) {
    length = p.in_range(given_length);
    first_token = p.first_seen(p.end_seen(length, 0)) & -line.unit_tokens;
    steps = line.step_tokens.divide(max(0, length - first_token - 1)) + 1;
  }

  __device__ void enter(const Problem& p, const Line& line, int index) {
    sequence = index;
    measure(p, line, p.lengths[min(index, p.sequences - 1)]);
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

  // Sharing a task costs a merge through memory. So pieces grow a little where they then end with
  // tasks, and a long task is not cut so finely that its merge would take longer than its steps.
  __device__ static int size_for(const Line& line, int total, int longest, bool are_equal) {
    const float square = longest * line.merging_cost;
    const int even = line.blocks.divide(total - 1) + 1;
    const int least = max(even, static_cast<int>(square * rsqrtf(square) + 0.5f));
    const int whole = quotient(least + longest - 1, longest) * longest;
    const int parts = max(1, quotient(longest, least)), part = quotient(longest, parts);
    const bool takes_whole = are_equal && whole <= least + least / 4 + 2;
    const bool takes_parts = are_equal && part * parts == longest && part <= least + least / 4;
    return max(least, takes_whole ? whole : takes_parts ? part : 0);
  }

  // `lanes_length` is that of the sequence with the lane's number, if there is one.
  __device__ Piece(const Problem& p, const Line& line, int lanes_length) {
    const int lane = threadIdx.x % 32;
    cursor.measure(p, line, lanes_length);
    const int of_first = lane < p.sequences ? cursor.steps : 0;
    int sum = of_first, longest = of_first;
#pragma unroll 1
    for (int sequence = lane + 32; sequence < p.sequences; sequence += 32) {
      const int steps = steps_of(p, line, sequence);
      sum += steps, longest = max(longest, steps);
    }
    sum = __reduce_add_sync(~0u, sum), longest = __reduce_max_sync(~0u, longest);
    const int total = sum * line.tasks;
    const bool are_equal = sum == longest * p.sequences;
    size = size_for(line, total, longest, are_equal);
    start = min(static_cast<int64_t>(blockIdx.x) * size, static_cast<int64_t>(total));
    end = min(start + size, total);
    if (start == end) return;

    int sequence = quotient(start, longest * line.tasks), before = sequence * longest * line.tasks;
    if (!are_equal) find_start(p, line, of_first, sequence, before);
    cursor.enter(p, line, sequence);
    cursor.task = quotient(start - before, cursor.steps);
    cursor.step = start - before - cursor.task * cursor.steps;
  }

  // Gives the sequence in which the piece starts, and the steps before that sequence.
  __device__ void find_start(const Problem& p, const Line& line, int of_first, int& sequence,
                             int& before) const {
    const int lane = threadIdx.x % 32;
    before = 0;
#pragma unroll 1
    for (int first = 0;; first += 32) {
      const int mine = line.tasks * (first ? steps_of(p, line, first + lane) : of_first);
      int through = mine;
#pragma unroll
      for (int by = 1; by < 32; by *= 2) {
        const int earlier = __shfl_up_sync(~0u, through, by);
        through += lane >= by ? earlier : 0;
      }
      const int passed = __popc(__ballot_sync(~0u, before + through <= start));
      before += __reduce_add_sync(~0u, lane < passed ? mine : 0);
      sequence = first + passed;
      if (passed < 32) return;
    }
  }
};
