"""From traced primitives to calls on MAX. Exports ship this folder, so its imports are relative."""
