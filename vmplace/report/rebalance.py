"""A proposed rebalancing, as tables."""

from vmplace.idset import format_ids
from vmplace.rebalance.proposal import Rebalancing
from vmplace.report.table import table

_MEMORY = {"moves": "moves", "follows": "follows by NUMA balancing", "stays": "stays"}


def rebalance_tables(rebalancing: Rebalancing) -> str:
    """The moves, then each pool's use before and after them."""
    moves = table(
        ["GUEST", "LOAD", "FROM NODES", "TO NODES", "MEMORY"],
        (
            [
                move.name,
                f"{move.load:.2f}",
                format_ids(move.from_nodes),
                format_ids(move.to_nodes),
                _MEMORY[move.memory],
            ]
            for move in rebalancing.moves
        ),
        right=[1],
    )
    pools = table(
        ["NODE", "POOL", "USE", "AFTER"],
        (
            [p.node, format_ids(p.cpus), f"{p.before:.0%}", f"{p.after:.0%}"]
            for p in rebalancing.pools
        ),
        right=[2, 3],
    )
    return f"{moves if rebalancing.moves else 'Nothing to move.'}\n\n{pools}"
