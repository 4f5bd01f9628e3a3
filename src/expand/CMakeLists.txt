qfuse_component(expand USES qfuse_graph)
