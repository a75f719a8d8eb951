package driver;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.protobuf.SourceContext;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericSchema;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** A test's description of a schema. A protobuf value is a SourceContext, which needs no generated code. */
record Schemas(SchemaType type, String definition, Schemas key, Schemas value, KeyValueEncodingType encoding) {
    @SuppressWarnings("unchecked")
    static Schema<Object> build(Schemas it) {
        return (Schema<Object>) (it == null ? Schema.BYTES : it.typed());
    }

    private Schema<?> typed() {
        return switch (type) {
            case STRING -> Schema.STRING;
            case DOUBLE -> Schema.DOUBLE;
            case JSON, AVRO -> generic();
            case PROTOBUF -> Schema.PROTOBUF(SourceContext.class);
            case PROTOBUF_NATIVE -> Schema.PROTOBUF_NATIVE(SourceContext.class);
            case KEY_VALUE -> Schema.KeyValue(build(key), build(value), encoding);
            case AUTO_CONSUME -> Schema.AUTO_CONSUME();
            case AUTO_PUBLISH -> Schema.AUTO_PRODUCE_BYTES();
            default -> throw new IllegalArgumentException("this driver has no schema " + type);
        };
    }

    private GenericSchema<GenericRecord> generic() {
        var text = definition.getBytes(StandardCharsets.UTF_8);
        return Schema.generic(SchemaInfo.builder().name("").type(type).schema(text).properties(Map.of()).build());
    }

    Object valueOf(JsonNode json) {
        return switch (type) {
            case JSON, AVRO -> {
                var record = generic().newRecordBuilder();
                json.properties().forEach(it -> record.set(it.getKey(), plain(it.getValue())));
                yield record.build();
            }
            case PROTOBUF, PROTOBUF_NATIVE ->
                SourceContext.newBuilder().setFileName(json.get("file_name").asText()).build();
            case KEY_VALUE -> new KeyValue<>(key.valueOf(json.get(0)), value.valueOf(json.get(1)));
            case AUTO_PUBLISH -> json.toString().getBytes(StandardCharsets.UTF_8);
            default -> plain(json);
        };
    }

    private static Object plain(JsonNode json) {
        return Json.MAPPER.convertValue(json, Object.class);
    }

    static Object show(Object value) {
        if (value instanceof SourceContext it) return Map.of("file_name", it.getFileName());
        if (value instanceof KeyValue<?, ?> it) return List.of(show(it.getKey()), show(it.getValue()));
        if (!(value instanceof GenericRecord it)) return value;
        if (!it.getSchemaType().isStruct()) return show(it.getNativeObject());
        var fields = new HashMap<String, Object>();
        it.getFields().forEach(field -> fields.put(field.getName(), show(it.getField(field))));
        return fields;
    }
}
