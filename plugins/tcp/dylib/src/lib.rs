//! Exports [`weft_tcp::Tcp`] as `libweft_plugin_tcp.so`.

weft_abi::export!(static weft_tcp::DESCRIPTOR);
