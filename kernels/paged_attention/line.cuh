// Stream-K over lengths that only the card knows. A task is one sequence and a few tiles of rows,
// and a step gives each warp of a block one unit of it. The steps of all tasks are laid end to end,
// and that line is cut into equal pieces. Every warp works the cut out for itself.
#pragma once
#include "problem.cuh"

// single_launch.py mirrors this.
struct Line {
  Divisor step_tokens, pieces;
  int tasks;           // For each sequence.
  int unit_tokens;     // A power of two.
  int task_cost;       // What starting and ending a task takes, in steps.
  float merging_cost;  // The bytes of a block's partial sums, over those of a step.
};

// A division in few instructions, which is exact where the quotient is below 2^21.
__device__ inline int quotient(int dividend, int divisor) {
  const int nearly = __fdividef(dividend, divisor), rest = dividend - nearly * divisor;
  return nearly + (rest >= divisor) - (rest < 0);
}

// A place on the line.
struct Cursor {
  int place, sequence, task, step;
  int steps, length, first_token;  // These describe the task's sequence.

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

  // Each task has a `gap` of places before it.
  __device__ void advance(const Problem& p, const Line& line, int gap) {
    ++place;
    if (++step < steps) return;
    step = 0, place += gap;
    if (++task < line.tasks) return;
    task = 0;
    enter(p, line, sequence + 1);
  }

  __device__ int token(const Line& line) const {
    return first_token + step * line.step_tokens.value;
  }
};

// The lengths of the first sequences, of which lane l has l, l + 32 and so on. They are loaded
// together, since each load in turn would wait for L2.
struct FirstLengths {
  static constexpr int kCount = 4;
  int values[kCount];

  __device__ explicit FirstLengths(const Problem& p) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values[i] = p.lengths[min(32 * i + static_cast<int>(threadIdx.x % 32), p.sequences - 1)];
  }
};

// The pieces whose sums meet in one merge. Where a task has many, they meet in groups first, since
// one block would take longer to read them all than the task took.
struct Group {
  static constexpr int kMostAlone = 17, kSize = 8;  // The last group takes the rest too.
  int first, count;
  int first_of_task, groups;
};

// One piece of the line. A whole warp makes it.
struct Piece {
  int size, start, end;  // `size` is that of all pieces but the last.
  int gap;               // It gives a piece of many short tasks fewer steps.
  Cursor cursor;         // At its first step, or at its end if it has none.

  __device__ static int steps_of(const Problem& p, const Line& line, int sequence) {
    Cursor measured;
    measured.enter(p, line, sequence);
    return measured.steps;
  }

  // Sharing a task costs a merge through memory. So pieces grow a little where they then end with
  // tasks, and a long task is not cut so finely that its merge would take longer than its steps.
  __device__ static int size_for(const Line& line, int total, int longest, bool are_equal) {
    const float square = longest * line.merging_cost;
    const int even = line.pieces.divide(total - 1) + 1;
    const int least = max(even, static_cast<int>(square * rsqrtf(square) + 0.5f));
    const int whole = quotient(least + longest - 1, longest) * longest;
    return are_equal && whole <= least + least / 4 + 2 ? max(least, whole) : least;
  }

  // That of this piece, whose number is `index`, in the task of `at`.
  __device__ Group group_of(int index, const Cursor& at) const {
    const int task_start = at.place - at.step, task_end = task_start + at.steps;
    if (task_start >= start && task_end <= end) return {index, 1, index, 1};
    const int first = quotient(task_start, size), count = quotient(task_end - 1, size) - first + 1;
    if (count <= Group::kMostAlone) return {first, count, first, 1};
    const int groups = count / Group::kSize, mine = min(groups - 1, (index - first) / Group::kSize);
    const int before = mine * Group::kSize;
    return {first + before, mine == groups - 1 ? count - before : Group::kSize, first, groups};
  }

  __device__ Piece(const Problem& p, const Line& line, int index, const FirstLengths& lengths) {
    const int lane = threadIdx.x % 32;
    cursor.measure(p, line, lengths.values[0]);
    const int first_steps = cursor.steps;
    int sum = lane < p.sequences ? first_steps : 0, longest = first_steps;
#pragma unroll
    for (int i = 1; i < FirstLengths::kCount; ++i) {
      if (32 * i >= p.sequences) break;
      cursor.measure(p, line, lengths.values[i]);
      sum += lane + 32 * i < p.sequences ? cursor.steps : 0, longest = max(longest, cursor.steps);
    }
#pragma unroll 1
    for (int sequence = lane + 32 * FirstLengths::kCount; sequence < p.sequences; sequence += 32) {
      const int steps = steps_of(p, line, sequence);
      sum += steps, longest = max(longest, steps);
    }
    sum = __reduce_add_sync(~0u, sum), longest = __reduce_max_sync(~0u, longest);
    const bool are_equal = sum == static_cast<int64_t>(longest) * p.sequences;
    gap = are_equal ? 0 : line.task_cost;
    const int total = (sum + gap * p.sequences) * line.tasks;
    size = size_for(line, total, longest, are_equal);
    cursor.place = start = min(static_cast<int64_t>(index) * size, static_cast<int64_t>(total));
    end = min(start + size, total);
    if (start == end) return;

    int sequence = quotient(start, longest * line.tasks), before = sequence * longest * line.tasks;
    if (!are_equal) find_start(p, line, first_steps, sequence, before);
    cursor.enter(p, line, sequence);
    cursor.task = quotient(start - before, gap + cursor.steps);
    const int step = start - before - cursor.task * (gap + cursor.steps) - gap;
    cursor.step = max(0, step), cursor.place += cursor.step - step;
  }

  // Gives the sequence in which the piece starts, and the places before that sequence.
  __device__ void find_start(const Problem& p, const Line& line, int first_steps, int& sequence,
                             int& before) const {
    const int lane = threadIdx.x % 32;
    before = 0;
#pragma unroll 1
    for (int first = 0;; first += 32) {
      const int steps = first ? steps_of(p, line, first + lane) : first_steps;
      const int mine = first + lane < p.sequences ? line.tasks * (gap + steps) : 0;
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
