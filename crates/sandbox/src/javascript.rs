//! JavaScript, on QuickJS. `context.js` makes what a function sees out of the few calls that are bound here.

use std::{cell::RefCell, fmt::Display, rc::Rc, time::Duration};

use base64::Engine as _;
use bytes::Bytes;
use geminga_protocol::{BASE64, InputType, Properties, StateChange, Timestamp};
use rquickjs::{
    CaughtError, Coerced, Context, Ctx, Error, Exception, Function, IntoJs, Module, Object, Persistent, Runtime,
    TypedArray, Value, convert::List,
};
use serde_json::json;

use crate::{
    Input, Output, Program,
    child::{Engine, Fault},
    host::Host,
};

const FILE_NAME: &str = "function.js";
/// Well within the main thread's stack.
const STACK_BYTES: usize = 1 << 20;
const TRACE_LINES_MAX: usize = 5;

pub(crate) struct JavaScript {
    /// It must be dropped before its context.
    handle: Persistent<Function<'static>>,
    context: Context,
    input_type: InputType,
}

impl JavaScript {
    pub(crate) fn load(program: &Program, host: &Rc<RefCell<Host>>) -> Result<Self, Fault> {
        let (runtime, clock) = (Runtime::new().map_err(|_| Fault::OutOfMemory)?, host.clone());
        runtime.set_memory_limit(program.heap_bytes as usize);
        runtime.set_max_stack_size(STACK_BYTES);
        runtime.set_interrupt_handler(Some(Box::new(move || clock.try_borrow().is_ok_and(|it| it.is_overdue()))));
        let context = Context::full(&runtime).map_err(|_| Fault::OutOfMemory)?;
        let handle = context.with(|ctx| {
            let handle = connect(&ctx, program, host).map_err(|error| fault(&ctx, error))?;
            Ok(Persistent::save(&ctx, handle))
        })?;
        Ok(Self { handle, context, input_type: program.input_type })
    }
}

impl Engine for JavaScript {
    fn call(&mut self, input: &Input) -> Result<(), Fault> {
        let Input { id, topic, payload, key, properties, publish_time, event_time, .. } = input;
        let not_text = |_| Fault::Thrown("the payload is not UTF-8; set inputType to bytes".into());
        let text =
            (self.input_type != InputType::Bytes).then(|| str::from_utf8(payload)).transpose().map_err(not_text)?;
        self.context.with(|ctx| {
            let call = || {
                let payload = match text {
                    Some(text) => text.into_js(&ctx)?,
                    None => TypedArray::<u8>::new_copy(ctx.clone(), payload)?.into_value(),
                };
                let arguments = (payload, id, topic, key, properties.clone(), publish_time, event_time);
                let result: Value<'_> = self.handle.clone().restore(&ctx)?.call(arguments)?;
                result.as_promise().map_or(Ok(()), |promise| promise.finish())
            };
            let called = call().map_err(|error| fault(&ctx, error));
            // What it has not waited for must not run as part of the next message.
            let drained = ctx.drain_jobs().map_err(|error| match error.into_value(&ctx) {
                Ok(thrown) => fault(&ctx, ctx.throw(thrown)),
                Err(error) => fault(&ctx, error),
            });
            called.and(drained)
        })
    }
}

fn connect<'js>(ctx: &Ctx<'js>, program: &Program, host: &Rc<RefCell<Host>>) -> rquickjs::Result<Function<'js>> {
    let default_of = |name, code: &str| {
        let (module, evaluated) = Module::declare(ctx.clone(), name, code)?.eval()?;
        evaluated.finish::<()>()?;
        module.get::<_, Value<'js>>("default")
    };
    let Program { name, instance, config, input_type, code, .. } = program;
    let settings = json!({"name": name, "instance": instance, "config": config, "inputType": input_type}).to_string();
    let prepare: Function<'js> = default_of("geminga", include_str!("context.js"))?.get()?;
    let wrap: Function<'js> = prepare.call((bindings(ctx, host)?, settings))?;
    wrap.call((default_of(FILE_NAME, code)?,))
}

fn thrown(ctx: &Ctx<'_>, error: impl Display) -> Error {
    Exception::throw_message(ctx, &error.to_string())
}

/// The engine lends an array's bytes only to unsafe code, so they cross as base64.
fn payload_of(ctx: &Ctx<'_>, text: String, is_base64: bool) -> rquickjs::Result<Bytes> {
    if is_base64 { BASE64.decode(text).map(Into::into).map_err(|error| thrown(ctx, error)) } else { Ok(text.into()) }
}

fn bindings<'js>(ctx: &Ctx<'js>, host: &Rc<RefCell<Host>>) -> rquickjs::Result<Object<'js>> {
    let (object, [giving, publishing, reading, changing, logging]) =
        (Object::new(ctx.clone())?, [(); 5].map(|()| host.clone()));
    let give_back = move |ctx: Ctx<'js>, text, is_base64| {
        giving.borrow_mut().give_back(payload_of(&ctx, text, is_base64)?).map_err(|error| thrown(&ctx, error))
    };
    let publish =
        move |ctx: Ctx<'js>, topic: String, text, is_base64, key, properties: Properties, delay: Option<f64>| {
            let (topic, payload) =
                (topic.parse().map_err(|error| thrown(&ctx, error))?, payload_of(&ctx, text, is_base64)?);
            let deliver_at =
                delay.map(|millis| Timestamp::now().after(Duration::from_millis((millis as u64).min(1 << 53))));
            let published = publishing.borrow_mut().publish(Output { topic, payload, key, properties, deliver_at });
            published.map_err(|error| thrown(&ctx, error))
        };
    let read = move |ctx: Ctx<'js>, key: String| {
        let value = reading.borrow_mut().read(&key);
        value.map(|it| List((it.text, it.counter.unwrap_or(0) as f64))).map_err(|error| thrown(&ctx, error))
    };
    let change = move |ctx: Ctx<'js>, key, clears, text, added: Option<f64>| {
        let changed = changing.borrow_mut().change(key, StateChange { clears, text, added: added.map(|it| it as i64) });
        changed.map_err(|error| thrown(&ctx, error))
    };
    let log = move |line: String| logging.borrow_mut().log(&line);
    object.set("giveBack", Function::new(ctx.clone(), give_back)?)?;
    object.set("publish", Function::new(ctx.clone(), publish)?)?;
    object.set("read", Function::new(ctx.clone(), read)?)?;
    object.set("change", Function::new(ctx.clone(), change)?)?;
    object.set("log", Function::new(ctx.clone(), log)?)?;
    Ok(object)
}

fn fault(ctx: &Ctx<'_>, error: Error) -> Fault {
    let (value, stack) = match CaughtError::from_error(ctx, error) {
        // The engine throws null when it cannot even make an error.
        CaughtError::Value(value) if value.is_null() => return Fault::OutOfMemory,
        CaughtError::Error(Error::Allocation) => return Fault::OutOfMemory,
        CaughtError::Error(Error::WouldBlock) => return Fault::Thrown("it awaits what can never happen".into()),
        CaughtError::Error(error) => return Fault::Thrown(error.to_string()),
        CaughtError::Exception(exception) => (exception.clone().into_value(), exception.stack().unwrap_or_default()),
        CaughtError::Value(value) => (value, String::new()),
    };
    let Ok(Coerced::<String>(text)) = value.get() else {
        ctx.catch();
        return Fault::Thrown("it threw something that cannot be shown".into());
    };
    if text.starts_with("InternalError: out of memory") {
        return Fault::OutOfMemory;
    }
    let own = Vec::from_iter(stack.lines().filter(|line| line.contains(FILE_NAME)).take(TRACE_LINES_MAX));
    let place = own.first().and_then(|frame| frame.split_once(FILE_NAME)?.1.split([':', ')']).nth(1));
    let head = place.map_or_else(|| text.clone(), |line| format!("line {line}: {text}"));
    Fault::Thrown([&[head.as_str()], &own[..]].concat().join("\n"))
}
