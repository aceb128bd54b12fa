"""Making a trained model smaller and faster: pruning, distillation and int8."""
