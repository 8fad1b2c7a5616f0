"""Fine-tune language models. A prompt is an env, a model is an agent, and a reply is a trajectory.

It needs the extra `language`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # of __init__.pyi
