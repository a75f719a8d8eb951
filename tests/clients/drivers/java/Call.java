package driver;

import com.fasterxml.jackson.databind.JsonNode;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Comparator;

/** A method, with arguments that were JSON. */
record Call(Object object, Method method, Object[] arguments) {
    /** Stays in the driver, for later calls. */
    interface Handle {}

    /** Of several overloads, takes the first that the arguments fit. */
    static Call find(Object object, String name, JsonNode given) {
        var failure = new IllegalArgumentException(object.getClass() + " has no such method " + name);
        var methods = object.getClass().getMethods();
        Arrays.sort(methods, Comparator.comparing(Method::toString));
        for (var method : methods) {
            if (method.getName().equalsIgnoreCase(name.replace("_", ""))
                    && method.getParameterCount() == given.size()) {
                try {
                    return new Call(object, method, parse(given, method));
                } catch (IllegalArgumentException misfit) {
                    failure = misfit;
                }
            }
        }
        throw failure;
    }

    private static Object[] parse(JsonNode given, Method method) {
        var types = method.getGenericParameterTypes();
        var arguments = new Object[types.length];
        Arrays.setAll(arguments, it -> Json.MAPPER.convertValue(given.get(it), Json.MAPPER.constructType(types[it])));
        return arguments;
    }

    Object run() throws ReflectiveOperationException {
        return method.invoke(object, arguments);
    }

    boolean givesHandle() {
        var type = method.getReturnType();
        return Handle.class.isAssignableFrom(type)
                || type.isInterface() && type.getPackageName().equals("org.apache.pulsar.client.admin");
    }
}
