"""Read a large ONNX graph quickly: every job starts with this."""

import gc

import onnx
import onnx_ir as ir


def deserialized(proto: onnx.ModelProto) -> ir.Model:
    """As `ir.serde.deserialize_model`, but each distinct type is read once. Takes `proto` apart."""
    infos = proto.graph.value_info
    annotated = [info for info in infos if info.metadata_props or info.doc_string]
    types = {info.name: info.type.SerializeToString() for info in infos}
    proto.graph.ClearField("value_info")
    proto.graph.value_info.extend(annotated)
    model = ir.serde.deserialize_model(proto)
    read = {kind: onnx.TypeProto.FromString(kind) for kind in set(types.values())}
    # A shape that was read is frozen, so values can share it. A type is not.
    shapes = {kind: ir.serde.deserialize_type_proto_for_shape(found) for kind, found in read.items()}
    dtypes = {kind: ir.DataType(found.tensor_type.elem_type) for kind, found in read.items()}
    for node in model.graph:
        for value in node.outputs:
            if (kind := types.get(value.name or "")) is not None:
                dtype, value.shape = dtypes[kind], shapes[kind]
                value.type = (
                    ir.TensorType(dtype) if dtype else ir.serde.deserialize_type_proto_for_type(read[kind])
                )
    if not gc.get_freeze_count():  # Makes the new objects old, so that no young collection scans them all.
        gc.freeze()
        gc.unfreeze()
    return model
