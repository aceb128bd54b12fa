"""The least loop that trains with a schedule, an average of the weights and a log."""

import math
from itertools import chain, islice, repeat

import torch

from benchmarks.speed.peers.records import Records, flags
from benchmarks.speed.peers.same_work import SameWork


def main() -> None:
    given = flags()
    work, records = SameWork(given), Records(given.out)
    options, optimizer = work.options, work.optimizer
    live = [tensor for tensor in work.net.state_dict().values() if tensor.is_floating_point()]
    averages, losses = [tensor.clone() for tensor in live], 0.0
    batches = islice(chain.from_iterable(repeat(work.loader)), given.steps)
    for step, (images, labels) in enumerate(batches, 1):
        rate = options.lr * (1 + math.cos(math.pi * (step - 1) / given.steps)) / 2
        for group in optimizer.param_groups:
            group["lr"] = rate
        loss = work.criterion(work.net(images.to(given.device)), labels.to(given.device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch._foreach_lerp_(averages, live, 1 - options.ema_decay)
        losses += loss.item()
        if step % options.log_every == 0:
            records.add_row(step, "train", loss=losses / options.log_every, lr=rate)
            losses = 0.0


if __name__ == "__main__":
    main()
