"""What the page says of a mode, a state of the cache, a form of weights or a flag."""

NOT_AFRESH = "not_timed_afresh"

TERMS = {
    "serial": "No call starts before the one before it has ended.",
    "chained": "A call may start, and read its weights, before the one before it has ended.",
    "activated": "Chained, with an activation kernel after each call. Times include that kernel.",
    "sustained": "Serial and without a pause, until the clocks settle.",
    "warm": "Serial, on one set of operands, so that all that fits stays in L2.",
    "flushed": "One call after L2 is overwritten. It includes the launch.",
    "cold": "No operand is in L2 when a call starts.",
    "resident": "Weights are cold, and the other operands are in L2, as in a model.",
    "prepared": "Some work was done once, before the timed calls, such as rearranging the weights.",
    "packed": "Prepared weights, rearranged so that each tile of them is contiguous in memory.",
    "imprecise": "Sampling ended before the 95% interval was within 0.5%.",
    "very_slow": "Far slower than the leader, so it got only three samples.",
    "dropped": "It left a search early, perhaps after one sample.",
    "shared_card": "Another process had the card open.",
    "throttled": "The card reported a power or thermal limit.",
    "levelled": "Timed in the sweep, at a higher clock than the leaders' final rounds. Its time is "
    "scaled by what the leaders of its series lost between the two.",
    "unsettled": "The clocks were still moving after 5 s, or could not be read.",
    "too_few_copies": "The operands are cold, but not all outputs are written back in the sample.",
    "exceeds_l2": "The operands that are to be resident take more than half of L2.",
    "less_precise": "Right, but with a larger error than the operation's bound allows.",
    "fails_on_extremes": "Right on ordinary inputs, and wrong on extreme ones.",
    "data_race": "Right in each order of threads that was tried, but with a race on shared memory.",
    "weak_check": "The check would also pass some results that are plainly wrong.",
    "above_roof": "Faster than the card's measured limit.",
    "beats_floor": "Faster than the best kernel that only moves the same bytes.",
    NOT_AFRESH: "Faster than its series' leader, but only in the sweep, where the fastest of many "
    "is partly lucky. Only the leaders were timed again on fresh samples.",
}
