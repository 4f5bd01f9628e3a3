qfuse_component(passes USES qfuse_graph)
