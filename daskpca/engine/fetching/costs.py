"""What a series of requests will cost, found without fetching any chunk."""

from collections.abc import Iterable

from daskpca.engine.fetching.requests import Cost, Memo, Ranges, Request

_ASKED = 16  # of the requests whose cost only the store can tell


def cost_of(requests: Iterable[Request]) -> Cost:
    """The total cost. Where many requests do not know their own, a sample stands for them."""
    known = []
    unknown = []
    checked_files = set()
    for request in requests:
        if isinstance(request, Ranges) and request.version is not None:
            checked_files.add(request.key)
        cost = request.known_cost()
        if cost is None:
            unknown.append(request)
        else:
            known.append(cost)
    known.append(Cost(len(checked_files), 0))
    if unknown:
        known.append(_asked_cost(unknown))
        known.append(Cost(len({request.key for request in unknown if request.needs_index}), 0))
    return Cost(sum(cost.requests for cost in known), sum(cost.bytes for cost in known))


def _asked_cost(requests: list[Request]) -> Cost:
    count = min(len(requests), _ASKED)
    sample = [requests[(2 * i + 1) * len(requests) // (2 * count)] for i in range(count)]
    memo = Memo()
    answers = [one.client.start(one.ask_cost(one.client, memo)) for one in sample if one.client]
    costs = [answer.result() for answer in answers]
    by_size = sum(one.size for one in requests) / sum(one.size for one in sample)
    return Cost(
        round(sum(cost.requests for cost in costs) * len(requests) / count),
        round(sum(cost.bytes for cost in costs) * by_size),
    )
