package driver;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.cfg.CoercionAction;
import com.fasterxml.jackson.databind.cfg.CoercionInputShape;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.type.LogicalType;
import java.io.IOException;
import java.util.Map;
import java.util.function.Function;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.util.ObjectMapperFactory;

/** Pulsar's own mapper, which knows the admin client's types, taught about messages and made strict. */
final class Json {
    static final ObjectMapper MAPPER = create();

    private Json() {}

    private static ObjectMapper create() {
        var module = new SimpleModule();
        show(module, MessageId.class, Messages::showId);
        show(module, Message.class, Messages::show);
        show(module, SchemaInfo.class, it -> Map.of(
                "type", it.getType(), "schema", it.getSchema(), "properties", it.getProperties()));
        module.addDeserializer(MessageId.class, new JsonDeserializer<>() {
            @Override
            public MessageId deserialize(JsonParser parser, DeserializationContext context) throws IOException {
                return Messages.idOf(context.readValue(parser, String.class));
            }
        });
        var mapper = ObjectMapperFactory.create().registerModule(module);
        mapper.coercionConfigFor(LogicalType.Textual).setCoercion(CoercionInputShape.Integer, CoercionAction.Fail);
        return mapper.enable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    }

    private static <T> void show(SimpleModule module, Class<T> type, Function<T, Object> shown) {
        module.addSerializer(type, new JsonSerializer<>() {
            @Override
            public void serialize(T value, JsonGenerator output, SerializerProvider provider) throws IOException {
                output.writeObject(shown.apply(value));
            }
        });
    }
}
