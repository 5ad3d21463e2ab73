"""After any sequence of adapter calls, the output is that of a fresh pipeline put straight into the same state."""

import copy
import tempfile

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from tiny import random_adapter, sample

from mdm_diffusers import StylizedMotionPipeline

NAMES, STRENGTHS = st.sampled_from("abc"), st.sampled_from([1.0, 0.5, -0.75, 0.0])
TARGETS = [("to_q", "to_k", "to_v"), ("to_v", "linear1"), ("to_out",)]


class Calls(RuleBasedStateMachine):
    def __init__(self, base):
        super().__init__()
        self.base, self.pipe = base, copy.deepcopy(base)
        self.loaded, self.active, self.baked = {}, {}, []
        self.enabled, self.fused, self.made = True, False, 0

    def in_use(self):
        return [(self.loaded[name], weight) for name, weight in self.active.items() if weight and self.enabled]

    @initialize(guidance=st.sampled_from(["paper", (1.3, 0.4)]))
    def start(self, guidance):
        self.options = {"style_guidance": guidance, "num_inference_steps": 1, "num_frames": 4}
        self.load("a", 0)
        self.load("b", 1)

    @rule(name=NAMES, kind=st.integers(0, 2))
    def load(self, name, kind):
        self.made += 1
        adapter = random_adapter(
            self.base.transformer, f"s{self.made}", seed=self.made, targets=TARGETS[kind], rank=kind + 1
        )
        self.pipe.load_lora_weights(adapter, name, hotswap=name in self.loaded)
        self.loaded[name], self.active, self.enabled, self.fused = adapter, {name: 1.0}, True, False

    @rule(weights=st.dictionaries(NAMES, STRENGTHS, min_size=1))
    def choose(self, weights):
        self.active, self.fused = {name: weight for name, weight in weights.items() if name in self.loaded}, False
        self.pipe.set_adapters(list(self.active), list(self.active.values()))

    @rule(name=NAMES)
    def delete(self, name):
        if name not in self.loaded:
            with pytest.raises(ValueError, match="No adapter named"):
                self.pipe.delete_adapters(name)
            return
        self.pipe.delete_adapters(name)
        del self.loaded[name]
        self.active.pop(name, None)
        self.fused = False

    @rule(enabled=st.booleans())
    def switch(self, enabled):
        (self.pipe.enable_lora if enabled else self.pipe.disable_lora)()
        self.enabled, self.fused = enabled, False

    @rule()
    def fuse(self):
        if self.active and self.enabled:
            self.pipe.fuse_lora()
            self.fused = True
        else:
            with pytest.raises(ValueError, match="needs an active adapter"):
                self.pipe.fuse_lora()

    @rule()
    def unfuse(self):
        self.pipe.unfuse_lora()
        self.fused = False

    @rule(fuse_first=st.booleans(), reload=st.booleans())
    def unload(self, fuse_first, reload):
        if fuse_first:
            self.fuse()
        self.pipe.unload_lora_weights()
        self.baked += self.in_use() if self.fused else []
        self.loaded, self.active, self.fused = {}, {}, False
        if reload:
            self.save_and_reload()

    def save_and_reload(self):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self.pipe.save_pretrained(folder)
            self.pipe = copy.deepcopy(StylizedMotionPipeline.from_pretrained(folder))

    @invariant()
    def equals_a_fresh_pipeline(self):
        assert self.pipe.get_active_adapters() == list(self.active)
        assert set(self.pipe.get_list_adapters().get("transformer", ())) == set(self.loaded)
        fresh, styles = copy.deepcopy(self.base), self.baked + self.in_use()
        for index, (adapter, _) in enumerate(styles):
            fresh.load_lora_weights(adapter, f"n{index}")
        fresh.set_adapters([f"n{index}" for index in range(len(styles))], [weight for _, weight in styles])
        tolerance = 1e-4 if self.fused or self.baked else 0
        torch.testing.assert_close(
            sample(self.pipe, **self.options), sample(fresh, **self.options), atol=tolerance, rtol=0
        )


def test_any_sequence_of_calls(pipe):
    sample(pipe)  # loads the text encoder once, for all the copies
    run_state_machine_as_test(lambda: Calls(pipe), settings=settings(max_examples=25, stateful_step_count=12))
