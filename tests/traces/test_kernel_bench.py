from abrun.traces import kernel_bench


def test_the_spawned_hook_makes_the_same_decisions():
    bench = kernel_bench.measure_kernel(calls=100, spawns=1)
    assert bench.same_decision
    assert bench.speedup == bench.spawned_us / bench.decide_us


def test_a_hook_that_allows_everything_is_found_out(monkeypatch):
    monkeypatch.setattr(
        kernel_bench, "_HOOK", kernel_bench._HOOK.replace("Kernel(tools)", "Kernel(tools, ())")
    )
    assert not kernel_bench.measure_kernel(calls=100, spawns=1).same_decision
