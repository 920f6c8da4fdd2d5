accelerator: auto  # or cuda, mps, cpu
devices: 1         # on each machine
num_nodes: 1
precision: null    # bf16, fp16 or fp32; by default the best that the device has
compile: null      # by default on a GPU with Triton, for runs of five minutes or more
graph: true        # replay the step as a CUDA graph
accumulate: 1      # split each batch into this many parts: less memory, the same result
gradient_checkpointing: false  # recompute activations: less memory still, without compiling or graphs
shard: false       # split an in-betweener's GPT-2 among the devices with FSDP2, eagerly; needs model.optimizer=adamw
memory_gb: null    # cap on the card's memory; by default what is free
