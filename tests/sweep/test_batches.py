"""Batches are bounded in memory, and computed while the next ones load."""

import functools
import io
import sys
import threading

import jax
import jax.numpy as jnp
import pytest

import jaxbounds as jb
from tests.sweep.samples import summary, tables


def test_loading_overlaps_with_computing_and_stays_close_to_it():
    loaded, leads, went_on = [], [], threading.Event()

    def cases():
        for i in range(100):
            loaded.append(i)
            if i == 6:
                went_on.set()
            yield {"x": i}

    def wait_for_the_loader(x):
        assert went_on.wait(30)
        leads.append(len(loaded) - x.min())
        return x

    def slow(x):
        return jax.pure_callback(wait_for_the_loader, x, x, vmap_method="expand_dims")

    assert jb.sweep(slow, cases(), batch_size=4).tolist() == list(range(100))
    assert max(leads) <= 16


def test_large_intermediate_arrays_make_batches_smaller():
    sizes = []

    def note(x):
        sizes.append(len(x))
        return x

    def wide(x):
        x = jax.pure_callback(note, x, x, vmap_method="expand_dims")
        return jnp.full(2**23, x).max()

    assert jb.sweep(wide, [{"x": float(i)} for i in range(6)]).tolist() == list(range(6))
    assert max(sizes) == 2


@pytest.mark.filterwarnings("error")
def test_a_batch_shrinks_until_it_fits_in_memory():
    def room_for_two(x):
        if len(x) > 2:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return x

    def fn(x):
        return jax.pure_callback(room_for_two, x, x, vmap_method="expand_dims")

    assert jb.sweep(fn, [{"x": float(i)} for i in range(7)]).tolist() == list(range(7))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stage", ["compile", "launch"])
def test_a_batch_shrinks_once_however_memory_runs_out(monkeypatch, stage):
    compile_, refused = jax.stages.Lowered.compile, []

    def refuse(*_):
        refused.append(stage)
        kind = jax.errors.JaxRuntimeError if stage == "compile" else ValueError
        raise kind("RESOURCE_EXHAUSTED: Out of memory")

    def on_a_small_device(lowered):
        if lowered.out_info[0].shape[0] <= 2:
            return compile_(lowered)
        return refuse() if stage == "compile" else refuse

    monkeypatch.setattr(jax.stages.Lowered, "compile", on_a_small_device)
    cases = [{"x": i} for i in range(81)]
    assert jb.sweep(lambda x: x, cases, batch_size=8).tolist() == list(range(81))
    assert 2 <= len(refused) <= 4


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    jb.sweep(functools.partial(summary), tables([6, 6, 6, 7]))
    assert ("0/4" in stream.getvalue()) == terminal
