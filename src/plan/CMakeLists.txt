qfuse_component(plan USES qfuse_graph)
